"""Gives every cache back."""

import sys

from mempool import _core
from mempool._pool import all_pools, default_pool


def trim() -> int:
    """Give back all idle memory, on every device, and return how many bytes the pools released.

    That covers every pool, the idle storage of tensor tables, and malloc's own free pages.
    """
    tables = sys.modules.get("mempool._tensors.resource_manager")
    if tables:
        tables.trim_managers()
    default_pool()  # It may be serving malloc, though the program has not asked for it.
    released = sum(pool.trim() for reference in all_pools.copy() if (pool := reference()))
    _core.finish_disposals()
    _core.trim_malloc()
    return released
