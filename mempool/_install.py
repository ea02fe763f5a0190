"""Pools every array in the process."""

import sys
from contextvars import Context
from typing import SupportsIndex

from mempool import _core
from mempool._devices import find_device
from mempool._pool import Pool, default_pool, trim_default_pools

# Who wants each kind of array pooled: `install` itself, and each running trace.
holders: dict[str, set[object]] = {"cpu": set(), "cuda": set()}


def install(
    device: str = "cpu", limit: SupportsIndex | str | None = None, *, python_blocks: bool = False
) -> Pool:
    """Take every new array, in every thread, from the default pool, and return that pool.

    "cpu" is for NumPy. "cuda" is for CuPy, on every device and with its pinned staging memory,
    and `limit` then holds for each device. Existing arrays stay valid. Calling again returns the
    same pool, and changes its limit only if one is given.

    `python_blocks` also pools the large blocks of CPython's raw allocator: `bytes`, pickles and
    Numba's arrays. It crashes extensions that give such a block to C's `free`; `mempool run` does
    not.
    """
    home = find_device(device)
    if home.name == "pinned":
        raise ValueError(
            "install('cuda') pools CuPy's pinned memory; for pinned NumPy arrays, use "
            "`with mempool.Pool('pinned'):`"
        )
    pool = default_pool(home.name)
    if limit is not None:
        pool.limit = limit
    if home is _core.HOST:
        _install_in_numpy(pool)
        _core.watch_raw_allocator()
        if python_blocks:
            _core.serve_raw_allocator(True)
    else:
        from mempool._cuda.install import install_in_cupy

        install_in_cupy(None if limit is None else pool.limit)
    holders["cpu" if home is _core.HOST else "cuda"].add(install)
    return pool


def _install_in_numpy(pool: Pool) -> None:
    _core.install_in_numpy(pool._raw)
    # A fresh context has no handler of its own, so it shows what the default has become.
    if not Context().run(_core.numpy_handler_is_installed):
        _core.uninstall_from_numpy()
        raise RuntimeError("this NumPy bypasses its default allocator; `with pool:` still works")


def uninstall(device: str | None = None) -> None:
    """Send new arrays back to the previous allocators. Pooled arrays stay valid.

    Name "cpu" or "cuda" to undo only that installation.
    """
    home = None if device is None else find_device(device)
    if home in (None, _core.HOST):
        release("cpu", install)
        _core.serve_raw_allocator(False)
    if home is not _core.HOST:
        release("cuda", install)
    trim_default_pools()


def release(kind: str, holder: object) -> None:
    """Undo one installation, unless somebody else still wants it."""
    if holders[kind] <= {holder}:
        if kind == "cpu":
            _core.uninstall_from_numpy()
        elif "mempool._cuda.install" in sys.modules:
            sys.modules["mempool._cuda.install"].uninstall_from_cupy()
    holders[kind].discard(holder)  # Last, so that a call that was interrupted can be repeated.
