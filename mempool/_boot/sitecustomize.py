"""Runs at the start of every Python under `mempool run`, which puts this folder on PYTHONPATH.

It starts mempool if this Python has it, then steps aside for the sitecustomize that it hid.
Any version of Python may read it, so it keeps to the oldest syntax.
"""

import os
import sys

BOOT_FOLDER = os.path.dirname(os.path.abspath(__file__))


def find_package():
    # type: () -> str | None
    """Return the folder of this Python's own mempool."""
    # The launcher's Python may have found its copy through the working folder.
    if os.environ.get("MEMPOOL_RUN_PREFIX") == sys.prefix + os.pathsep + sys.version[:4]:
        return os.path.dirname(os.path.realpath(BOOT_FOLDER))
    for finder in sys.meta_path:
        spec = finder.find_spec("mempool", None) if hasattr(finder, "find_spec") else None
        if spec is not None and spec.origin:
            return os.path.dirname(spec.origin)
    return None


def start_mempool():
    # type: () -> None
    package = find_package()
    if package is None or not os.path.exists(os.path.join(package, "_startup.py")):
        return
    modules = set(sys.modules)
    sys.path.insert(0, os.path.dirname(package))
    try:
        __import__("mempool")
    finally:
        del sys.path[0]
    try:
        __import__("mempool._core")
    except ImportError:  # It was built for another Python.
        for name in set(sys.modules) - modules:
            del sys.modules[name]
    else:
        __import__("mempool._startup", fromlist=["start"]).start()


def step_aside():
    # type: () -> None
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


def is_boot_folder(entry):
    # type: (str) -> bool
    """Another installation's launcher may have added its own as well."""
    return os.path.abspath(entry).endswith(os.path.join(os.sep + "mempool", "_boot"))


sys.path[:] = [entry for entry in sys.path if not is_boot_folder(entry)]
try:
    if sys.version_info >= (3, 10):  # noqa: UP036
        start_mempool()
finally:
    step_aside()
