"""Pinned memory in the form that CuPy asks for it."""

from typing import Any

import cupy

from mempool._core import Buffer, RawPool, allocate_staging
from mempool._cuda.cupy_pools import free_cupys_pinned_cache
from mempool._errors import CUDA_OUT_OF_MEMORY, OutOfMemoryError


class _PinnedMemory:
    __slots__ = ("buffer", "ptr", "size")

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.ptr, self.size = buffer, buffer.address, buffer.nbytes


def _allocate(pool: RawPool, nbytes: int) -> Buffer:
    try:
        return allocate_staging(pool, nbytes)
    except OutOfMemoryError:
        free_cupys_pinned_cache()
        return allocate_staging(pool, nbytes)


def allocate_pinned(pool: RawPool, nbytes: int) -> Any:
    try:
        return cupy.cuda.PinnedMemoryPointer(_PinnedMemory(_allocate(pool, nbytes)), 0)
    except OutOfMemoryError as error:
        # On this error alone, CuPy copies without staging instead of failing.
        raise cupy.cuda.runtime.CUDARuntimeError(CUDA_OUT_OF_MEMORY) from error
