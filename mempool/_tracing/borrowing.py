"""A trace hears only from pools, so it installs the default ones for as long as it runs."""

import os
import sys
import threading

from mempool import _install
from mempool._pool import default_pool

# Traces may start and end on several threads at once.
_lock = threading.Lock()
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


def borrow_default_pools(trace: object) -> None:
    __import__("numpy")  # An import may wait for another thread, so not under the lock.
    with _lock:
        _install.holders["cpu"].add(trace)
        _install._install_in_numpy(default_pool())
        if _install.holders["cuda"]:
            _install.holders["cuda"].add(trace)
        elif _cupy_is_on_its_own_pool():
            from mempool._cuda.install import install_in_cupy

            _install.holders["cuda"].add(trace)
            install_in_cupy(None)


def return_default_pools(trace: object) -> None:
    with _lock:
        for kind, holders in _install.holders.items():
            if trace in holders:
                _install.release(kind, trace)


def _cupy_is_on_its_own_pool() -> bool:
    """Any other allocator, such as managed memory, was chosen for a reason, and is left alone."""
    cupy = sys.modules.get("cupy")
    if cupy is None:
        return False
    # Not the pool's attribute, which is ours while we are installed.
    own = cupy.cuda.MemoryPool.malloc.__get__(cupy.get_default_memory_pool())
    return bool(cupy.cuda.get_allocator() == own)
