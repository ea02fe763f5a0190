"""Lets --stats and --trace act as a process forks or ends, without changing how it ends."""

import _signal  # type: ignore[import-not-found]
import atexit
import contextlib
import json
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

from mempool import _core

MAX_COMMAND_LENGTH = 120
# It finds this mempool, and nothing of the working folder's.
EPILOGUE = """\
import sys
sys.path[:] = [sys.argv[1], *filter(None, sys.path)]
import mempool
del sys.path[0]
import mempool._epilogue
mempool._epilogue.main(*sys.argv[2:])
"""

_sigterm_jobs: list[list[object]] = []
os.register_at_fork(after_in_child=_sigterm_jobs.clear)


def command_line() -> str:
    return shlex.join(sys.orig_argv[1:])[:MAX_COMMAND_LENGTH]


def at_end(action: Callable[[], None]) -> None:
    """Run `action` after the program's own exit handlers, or at os._exit, as forked workers end."""

    def act_at_exit() -> None:
        action()
        # From now on, SIGTERM would only have that module's work done twice.
        _sigterm_jobs[:] = [job for job in _sigterm_jobs if job[0] != action.__module__]
        _set_epilogue()
        if isinstance(uncaught_error(), KeyboardInterrupt):
            # Python dies of SIGINT if the last source text that it ran was interrupted. Importing
            # a module with a dataclass or a named tuple runs some, so `action` may have hidden it.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")

    atexit.register(act_at_exit)
    before("_exit", action)


def at_sigterm(function: Callable[..., None], *arguments: object) -> None:
    """Call a module's function if SIGTERM ends this process, with its last figures added.

    A handler in Python would have to wait for any long call in C. So C's handler executes a new
    Python, which calls the function and then dies of the signal. The arguments travel as JSON.
    """
    if not sys.orig_argv or not os.path.basename(sys.executable).lower().startswith("python"):
        return  # An embedder's executable may be anything.
    _sigterm_jobs.append([function.__module__, function.__name__, arguments])
    _set_epilogue()


def _set_epilogue() -> None:
    home = os.path.dirname(os.path.dirname(__file__))
    command = [sys.executable, "-c", EPILOGUE, home, json.dumps(_sigterm_jobs), "the figures"]
    environment = os.environb | {b"MEMPOOL_DISABLE": b"1"}
    _core.set_epilogue(
        [os.fsencode(word) for word in command if _sigterm_jobs],
        [b"=".join(variable) for variable in environment.items()],
    )


def keep_catching_sigterm() -> None:
    """Servers such as Uvicorn handle SIGTERM, put back the default action, and raise it again."""
    set_handler = _signal.signal

    def signal(number: int, handler: object, /) -> object:
        previous = set_handler(number, handler)
        _core.catch_sigterm()
        return previous

    signal.__doc__ = set_handler.__doc__
    _signal.signal = signal


def after_fork(action: Callable[[], None]) -> None:
    """Run `action` in each forked worker, but not in subprocess's child on its way to exec."""

    def act_in_worker() -> None:
        caller = sys._getframe().f_back
        if caller is None or caller.f_code.co_name != "_execute_child":
            action()

    os.register_at_fork(after_in_child=act_in_worker)


def before(name: str, action: Callable[[], None]) -> None:
    """Make a function of `os` that never returns run `action` first."""
    function = getattr(os, name)

    def act_first(*arguments: Any, **keywords: Any) -> Any:
        with contextlib.suppress(BaseException):
            action()
        return function(*arguments, **keywords)

    act_first.__module__, act_first.__name__, act_first.__qualname__ = "os", name, name
    setattr(os, name, act_first)
    if function in os.supports_fd:
        os.supports_fd.add(act_first)


def uncaught_error() -> BaseException | None:
    """The error that ended the program. pytest and prompts leave ones that they caught here too."""
    error: BaseException | None = getattr(sys, "last_value", None)
    traceback = getattr(sys, "last_traceback", None)
    if hasattr(sys, "ps1") or (traceback is not None and traceback.tb_frame.f_back is not None):
        return None
    return error
