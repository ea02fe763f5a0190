"""Acts on the MEMPOOL_RUN_* variables, as a Python starts under `mempool run` or `mempool env`.

The pool serves malloc at once, and arrays as soon as the program imports NumPy or CuPy: no sooner,
so that the program can still set its thread counts. This imports next to nothing, to start quickly.
"""

import _imp
import atexit
import os
import sys

from mempool._boot._mempool_notice import answer_roll, is_disabled, name_unpooled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

SHUT_OUT = "{} keeps mempool out. Drop that option, or call mempool.install() in the program."
IN_A_SUBINTERPRETER = "Interpreter change detected", "in subinterpreters"  # Cython's, and Python's

_has_started = False  # In a virtual environment, Python may read a .pth file twice.


def start() -> None:
    global _has_started
    if _has_started or is_disabled():
        return
    _has_started = True
    obstacle = _obstacle()
    if obstacle:
        name_unpooled(sys.executable, obstacle)
    elif "mempool._core" in sys.modules:
        atexit.register(lambda: os.putenv("MEMPOOL_RUN_FINALISED", str(os.getpid())))
        _start_pool()


def _obstacle() -> str | None:
    """Load the extension, or say why not. It serves one interpreter in a process's life.

    Another interpreter's arrays reach the pool through malloc, so nothing is said of those unless
    that leaves an option unmet.
    """
    if sys.flags.isolated:
        return SHUT_OUT.format("-I")
    if os.environ.get("MEMPOOL_RUN_FINALISED") != str(os.getpid()):
        try:
            __import__("mempool._core")
            return None
        except ImportError as error:
            if not any(sign in str(error) for sign in IN_A_SUBINTERPRETER):
                return f"its mempool cannot be loaded ({error}). Install it in that environment."
    if any(os.environ.get(f"MEMPOOL_RUN_{name}") for name in ("ARRAYS_ONLY", "CUDA", "LIMIT")):
        return "only a process's first interpreter has its arrays pooled and limited."
    return None


def _start_pool() -> None:
    from mempool import _core

    setting = os.environ.get
    why_not_malloc = setting("MEMPOOL_RUN_ARRAYS_ONLY") or _core.serve_malloc()
    if not _is_bystander():
        answer_roll("\n")
        if not why_not_malloc and "ARROW_DEFAULT_MEMORY_POOL" not in os.environ:
            # Arrow's own heap is no faster than the pool, and keeps what it has used.
            os.environ.update(ARROW_DEFAULT_MEMORY_POOL="system", MEMPOOL_RUN_CHOSE_ARROW_POOL="1")
        if setting("MEMPOOL_RUN_STATS") or setting("MEMPOOL_RUN_TRACE"):
            from mempool._process_end import keep_catching_sigterm

            keep_catching_sigterm()
        if setting("MEMPOOL_RUN_STATS"):
            from mempool._run_stats import RunStats

            RunStats(why_not_malloc)
        path = setting("MEMPOOL_RUN_TRACE")
        if path:
            _start_trace(path, why_not_malloc)
    for library in ("numpy", "cupy") if setting("MEMPOOL_RUN_CUDA") else ("numpy",):
        watcher = Watcher(library, setting("MEMPOOL_RUN_LIMIT"))
        if library in sys.modules:
            watcher.install_pool()
        else:
            sys.meta_path.insert(0, watcher)


def _start_trace(path: str, why_not_malloc: str | None) -> None:
    try:
        from mempool._tracing.whole_program import ProgramTrace

        ProgramTrace(path, os.environ.get("MEMPOOL_RUN_ID", ""), why_not_malloc)
    except (ImportError, MemoryError, OSError) as error:  # The pool and its limit still hold.
        reason = str(error) or "out of memory"
        print(f"mempool: running without the trace: {reason}", file=sys.stderr)


def _is_bystander() -> bool:
    """Our own commands do none of the program's work, nor do multiprocessing's trackers."""
    arguments = [argument for argument in sys.orig_argv[1:] if argument != "-m"] + ["", ""]
    is_ours = os.path.basename(arguments[0]) == "mempool"
    return (is_ours and arguments[1] in ("env", "report", "run")) or (
        ".resource_tracker import main" in "".join(sys.orig_argv[-1:])
    )


class Watcher:
    """Finds an array library as usual, but with a Loader of ours."""

    def __init__(self, library: str, limit: str | None) -> None:
        self._library = library
        self._limit = limit
        self._is_done = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self._library or self._is_done:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = Loader(self, spec.loader)  # type: ignore[assignment]
                return spec
        return None

    def retire(self) -> None:
        """An import that is going through the list would skip a finder if one were removed."""
        self._is_done = True
        if self in sys.meta_path and len(sys._current_frames()) == 1 and not _imp.lock_held():
            sys.meta_path.remove(self)

    def install_pool(self) -> None:
        from mempool import _core
        from mempool._sizes import parse_limit

        try:
            limit = parse_limit(self._limit, _core.HOST.memory_size) if self._limit else None
            if self._library == "numpy":
                from mempool._install import install

                install(limit=limit)
            else:
                from mempool._cuda.install import install_in_cupy

                install_in_cupy(limit)
        except Exception as error:  # The program itself can still run.
            name_unpooled(f"{self._library} in {sys.executable}", str(error))


class Loader:
    """Stands in for a library's loader, to act just after its import."""

    def __init__(self, watcher: Watcher, loader: "Any") -> None:
        self._watcher = watcher
        self._loader = loader

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self._watcher.retire()
        self._watcher.install_pool()

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)
