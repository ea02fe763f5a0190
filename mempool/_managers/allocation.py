"""Takes buffers from an allocator that may be a user's own, and so is not trusted."""

from typing import Any

import numpy as np

from mempool._allocator import Allocator
from mempool._core import Buffer

CACHE_LINE = 64
# CUDA loads a complex128 as one 16-byte word, though NumPy aligns it to 8.
_WIDEST_ELEMENT = 16


def element_alignment(dtype: np.dtype[Any]) -> int:
    """The alignment that every device accepts for this dtype."""
    return max(dtype.alignment, min(dtype.itemsize & -dtype.itemsize, _WIDEST_ELEMENT))


def check_allocator(allocator: object) -> None:
    if isinstance(allocator, type) or not isinstance(allocator, Allocator):
        raise TypeError(
            "an allocator is an object with `device` and `allocate(nbytes, alignment)`, "
            f"such as mempool.Pool(), not {allocator!r}"
        )


def allocate_checked(allocator: Allocator, nbytes: int, alignment: int) -> Buffer:
    """Ask for a cache line's alignment at least, but insist only on `alignment`.

    So an allocator that wraps a bytearray serves any tensor that names no alignment.
    """
    buffer = allocator.allocate(nbytes, max(alignment, CACHE_LINE))
    source = f"{type(allocator).__name__}.allocate()"
    if not isinstance(buffer, Buffer):
        raise TypeError(
            f"{source} returned a {type(buffer).__name__}: wrap it with mempool.Buffer.wrap()"
        )
    if buffer.nbytes < nbytes:
        raise ValueError(f"{source} returned {buffer.nbytes} bytes when asked for {nbytes}")
    if nbytes and buffer.address % alignment:
        raise ValueError(f"{source} returned {buffer.address:#x}, not aligned to {alignment}")
    return buffer
