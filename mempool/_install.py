"""Pools every array in the process."""

from contextvars import Context
from typing import SupportsIndex

from mempool import _core
from mempool._devices import find_device
from mempool._pool import Pool

_default_pools: dict[str, Pool] = {}


def default_pool(device: str = "cpu") -> Pool:
    """Return the pool that `install` uses for a device."""
    name = find_device(device).name
    return _default_pools.get(name) or _default_pools.setdefault(name, Pool(name, label="default"))


def install(device: str = "cpu", limit: SupportsIndex | str | None = None) -> Pool:
    """Take every new NumPy array, in every thread, from the default pool, and return that pool.

    Existing arrays stay valid. Calling again returns the same pool, and changes its limit only
    if one is given.
    """
    import numpy as np

    pool = default_pool(device)
    if limit is not None:
        pool.limit = limit
    _core.install_in_numpy(pool._raw)
    # A fresh context has no handler of its own, so it shows what the default has become.
    if not Context().run(_core.numpy_handler_is_installed):
        uninstall()
        raise RuntimeError(
            f"NumPy {np.__version__} bypasses its default allocator; `with pool:` still works"
        )
    return pool


def uninstall() -> None:
    """Send new arrays back to NumPy's own allocator. Pooled arrays stay valid."""
    _core.uninstall_from_numpy()
    for pool in list(_default_pools.values()):
        pool.trim()
