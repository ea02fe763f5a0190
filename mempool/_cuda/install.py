"""Sets CuPy's allocators. No device is opened until CuPy first asks for its memory, since a
program may yet choose its devices, or fork."""

import functools
from typing import Any

import cupy

from mempool import _core
from mempool._core.scopes import call_outside_cupy_scopes
from mempool._cuda import cupy_pools
from mempool._cuda.attach import attach_to_cupy
from mempool._cuda.cupy_pools import Installation, installed
from mempool._cuda.staging import allocate_pinned
from mempool._pool import default_pool

_displaced: list[object] = []  # while installed: CuPy's previous allocator


def install_in_cupy(limit: int | None) -> None:
    """`limit`, if given, is for each device. Otherwise one set on CuPy's pool carries over."""
    attach_to_cupy()
    current = call_outside_cupy_scopes(cupy.cuda.get_allocator)
    if limit is None and installed and current is installed["cuda"].malloc:
        return
    limited: set[int] = set()

    def find_pool(ordinal: int) -> _core.RawPool:
        pool = default_pool(f"cuda:{ordinal}")
        if ordinal not in limited and (limit is not None or pool.limit is None):
            pool.limit = cupy_pools.cupys_limit(ordinal) if limit is None else limit
        limited.add(ordinal)
        return pool._raw

    opened = [device.ordinal for device in _core.devices() if device.ordinal >= 0]
    for ordinal in opened:
        find_pool(ordinal)
    if not _displaced:
        _displaced.append(current)
    installed.update(
        cuda=Installation(_core.CupyAllocator(find_pool).malloc, lambda: default_pool("cuda")),
        pinned=Installation(_allocate_staging, lambda: default_pool("pinned")),
    )
    cupy.cuda.set_pinned_memory_allocator(_allocate_staging)
    call_outside_cupy_scopes(cupy.cuda.set_allocator, installed["cuda"].malloc)
    # What CuPy's own pools have cached could never be used again.
    for ordinal in opened:
        cupy_pools.free_cupys_cache(ordinal)
        cupy_pools.free_cupys_pinned_cache()


@functools.cache
def _staging_pool() -> _core.RawPool:
    return default_pool("pinned")._raw


def _allocate_staging(nbytes: int) -> Any:
    return allocate_pinned(_staging_pool(), nbytes)


def uninstall_from_cupy() -> None:
    if _displaced:
        installed.clear()
        call_outside_cupy_scopes(cupy.cuda.set_allocator, _displaced[0])
        # CuPy has no way to ask which pinned allocator was set.
        cupy.cuda.set_pinned_memory_allocator(cupy.get_default_pinned_memory_pool().malloc)
        _displaced.clear()
