"""Runs at the start of every Python under `mempool run`, which puts this folder on PYTHONPATH.

mempool.pth has started an installed mempool by now. This starts one that is only on the path, or
names a Python that has none. Then it steps aside for the sitecustomize that it hid.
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


def import_from(folder, name):
    # type: (str, str) -> None
    sys.path.insert(0, folder)
    try:
        __import__(name)
    finally:
        del sys.path[0]


def start_mempool():
    # type: () -> None
    import_from(BOOT_FOLDER, "_mempool_notice")
    notice = sys.modules.pop("_mempool_notice")
    if notice.is_disabled():
        return
    if sys.version_info < (3, 10):  # noqa: UP036
        notice.name_unpooled(sys.executable, "mempool needs Python 3.10 or later.")
        return
    package = find_package()
    if package is None or not os.path.exists(os.path.join(package, "_startup.py")):
        notice.name_unpooled(sys.executable, "it lacks mempool. Install it in that environment.")
        return
    import_from(os.path.dirname(package), "mempool")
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
    if os.environ.get("MEMPOOL_RUN_PREFIX") and "mempool._startup" not in sys.modules:
        start_mempool()
finally:
    if __name__ in sys.modules:  # A wrapper may run this file without importing it.
        step_aside()
