"""Lets --stats and --trace act as a process forks or ends, without changing how it ends."""

import atexit
import contextlib
import os
import shlex
import sys
from collections.abc import Callable
from typing import Any

MAX_COMMAND_LENGTH = 120


def command_line() -> str:
    return shlex.join(sys.orig_argv[1:])[:MAX_COMMAND_LENGTH]


def at_end(action: Callable[[], None]) -> None:
    """Run `action` after the program's own exit handlers, or at os._exit, as forked workers end."""

    def act_at_exit() -> None:
        action()
        if isinstance(uncaught_error(), KeyboardInterrupt):
            # Python dies of SIGINT if the last source text that it ran was interrupted. Importing
            # a module with a dataclass or a named tuple runs some, so `action` may have hidden it.
            with contextlib.suppress(KeyboardInterrupt):
                exec("raise KeyboardInterrupt")

    atexit.register(act_at_exit)
    before("_exit", action)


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
