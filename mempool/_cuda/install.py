"""Sets CuPy's allocators. No device is opened until CuPy first asks for its memory, since a
program may yet choose its devices, or fork."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import cupy

from mempool import _core
from mempool._core.scopes import swap_cupy_allocator
from mempool._cuda.staging import allocate_pinned
from mempool._pool import default_pool

_displaced: list[object] = []  # while installed: CuPy's previous allocator, and ours


@contextlib.contextmanager
def _outside_scopes() -> Iterator[None]:
    """Inside `with pool:`, CuPy will neither show its global allocator nor let it be set."""
    scoped = swap_cupy_allocator(None)
    try:
        yield
    finally:
        swap_cupy_allocator(scoped)


@_outside_scopes()
def install_in_cupy(limit: int | None) -> None:
    """`limit`, if given, is for each device."""
    if limit is not None:
        for device in _core.devices():
            if device.ordinal >= 0:
                default_pool(device.name).limit = limit
    elif _displaced and cupy.cuda.get_allocator() is _displaced[1]:
        return

    def find_pool(ordinal: int) -> _core.RawPool:
        pool = default_pool(f"cuda:{ordinal}")
        if limit is not None and ordinal not in limited:
            pool.limit = limit
        return pool._raw

    limited = {device.ordinal for device in _core.devices()}
    previous = _displaced[0] if _displaced else cupy.cuda.get_allocator()
    allocator = _core.CupyAllocator(find_pool).malloc
    cupy.cuda.set_allocator(allocator)
    _displaced[:] = previous, allocator
    cupy.cuda.set_pinned_memory_allocator(_allocate_staging)
    # What CuPy's own pools have cached could never be used again.
    if len(_core.devices()) > 1:
        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_pinned_memory_pool().free_all_blocks()


@functools.cache
def _staging_pool() -> _core.RawPool:
    return default_pool("pinned")._raw


def _allocate_staging(nbytes: int) -> Any:
    return allocate_pinned(_staging_pool(), nbytes)


@_outside_scopes()
def uninstall_from_cupy() -> None:
    if _displaced:
        cupy.cuda.set_allocator(_displaced[0])
        # CuPy has no way to ask which pinned allocator was set.
        cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)
        _displaced.clear()
