"""Pinned memory in the form that CuPy asks for it."""

from typing import Any

import cupy

from mempool._core import Buffer, RawPool, allocate
from mempool._errors import OutOfMemoryError

_CUDA_ERROR_MEMORY_ALLOCATION = 2


class _PinnedMemory:
    __slots__ = ("buffer", "ptr", "size")

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, self.ptr, self.size = buffer, buffer.address, buffer.nbytes


def allocate_pinned(pool: RawPool, nbytes: int) -> Any:
    try:
        return cupy.cuda.PinnedMemoryPointer(_PinnedMemory(allocate(pool, nbytes, 256)), 0)
    except OutOfMemoryError as error:
        # On this error alone, CuPy copies without staging instead of failing.
        raise cupy.cuda.runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error
