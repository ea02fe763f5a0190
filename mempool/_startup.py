"""Acts on the MEMPOOL_RUN_* variables, as a Python starts under `mempool run` or `mempool env`.

The pool serves malloc at once, and arrays as soon as the program imports NumPy or CuPy: no sooner,
so that the program can still set its thread counts. This imports next to nothing, to start quickly.
"""

import os
import sys

from mempool import _core

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any


def start() -> None:
    setting = os.environ.get
    why_not_malloc = setting("MEMPOOL_RUN_ARRAYS_ONLY") or _core.serve_malloc()
    if not _is_bystander():
        if setting("MEMPOOL_RUN_STATS"):
            from mempool._run_stats import RunStats

            RunStats(why_not_malloc)
        if path := setting("MEMPOOL_RUN_TRACE"):
            from mempool._tracing.whole_program import ProgramTrace

            ProgramTrace(path, setting("MEMPOOL_RUN_ID", ""), why_not_malloc)
    for library in ("numpy", "cupy") if setting("MEMPOOL_RUN_CUDA") else ("numpy",):
        watcher = Watcher(library, setting("MEMPOOL_RUN_LIMIT"))
        if library in sys.modules:
            watcher.install_pool()
        else:
            sys.meta_path.insert(0, watcher)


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

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self._library:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = Loader(self, spec.loader)  # type: ignore[assignment]
                return spec
        return None

    def install_pool(self) -> None:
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
            print(f"mempool: running {self._library} without the pool: {error}", file=sys.stderr)


class Loader:
    """Stands in for a library's loader, to act just after its import."""

    def __init__(self, watcher: Watcher, loader: "Any") -> None:
        self._watcher = watcher
        self._loader = loader

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        # A new list, since other threads may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self._watcher]
        self._watcher.install_pool()

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)
