"""Runs at the start of every Python under `mempool run`, which puts this folder on PYTHONPATH.

It arranges for the pool to be installed as soon as the program imports NumPy or CuPy, then
steps aside for the sitecustomize that it hid. It imports next to nothing, to start quickly.
"""

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType
    from typing import Any

BOOT_FOLDER = os.path.dirname(os.path.abspath(__file__))
PACKAGE_FOLDER = os.path.dirname(BOOT_FOLDER)
LIMIT = os.environ.get("MEMPOOL_RUN_LIMIT")


def import_mempool() -> None:
    """Import the copy that launched us, whatever the program's own path holds."""
    if "mempool" not in sys.modules:
        sys.path.insert(0, os.path.dirname(PACKAGE_FOLDER))
        try:
            __import__("mempool")
        finally:
            del sys.path[0]


def install_pool(library: str) -> None:
    try:
        if library == "numpy":
            __import__("mempool").install(limit=LIMIT)
        else:
            from mempool._cuda.install import install_in_cupy

            install_in_cupy(None if LIMIT is None else int(LIMIT))
    except Exception as error:  # The program itself can still run.
        print(f"mempool: running {library} without the pool: {error}", file=sys.stderr)


class Watcher:
    """Finds an array library as usual, but with a Loader of ours."""

    def __init__(self, library: str) -> None:
        self.library = library

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self.library:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if spec.loader is not None:
                    spec.loader = Loader(self, spec.loader)  # type: ignore[assignment]
                return spec
        return None


class Loader:
    """Stands in for a library's loader, to act just before and just after its import."""

    def __init__(self, watcher: Watcher, loader: "Any") -> None:
        self._watcher = watcher
        self._loader = loader

    def exec_module(self, module: "ModuleType") -> None:
        assert module.__spec__ is not None
        module.__spec__.loader = module.__loader__ = self._loader
        # The extension sets itself up quickest before NumPy's BLAS has started its threads.
        __import__("mempool._core")
        self._loader.exec_module(module)
        # A new list, since other threads may be going through the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self._watcher]
        install_pool(self._watcher.library)

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._loader, name)


def print_stats_at_exit() -> None:
    import atexit

    mempool, process = sys.modules["mempool"], os.getpid()

    @atexit.register
    def print_stats() -> None:
        if os.getpid() == process:
            for device in __import__("mempool._core")._core.devices():
                stats = mempool.MemoryStats(**device.stats())
                print(f"mempool statistics for {device.name}\n{stats}", file=sys.__stderr__)


def step_aside() -> None:
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != BOOT_FOLDER]
# A child may be another version of Python, for which the extension was not built.
if os.path.exists(os.path.join(PACKAGE_FOLDER, "_core", "pool" + EXTENSION_SUFFIXES[0])):
    import_mempool()
    if os.environ.pop("MEMPOOL_RUN_STATS", None):
        print_stats_at_exit()
    if trace_path := os.environ.pop("MEMPOOL_RUN_TRACE", None):
        __import__("mempool._tracing.whole_program", fromlist=["*"]).ProgramTrace(trace_path)
    for library in ("numpy", "cupy") if os.environ.get("MEMPOOL_RUN_CUDA") else ("numpy",):
        if library in sys.modules:
            install_pool(library)
        else:
            sys.meta_path.insert(0, Watcher(library))
step_aside()
