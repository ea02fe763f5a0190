"""Where a view comes from, and where in a buffer it starts."""

import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mempool._core import Buffer


class BufferResource(NamedTuple):
    """A buffer, and the byte in it at which a tensor's first element, `[0, 0, ...]`, starts."""

    buffer: Buffer
    offset: int


def is_array(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return True
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, cupy.ndarray)


def check_array(value: object) -> None:
    if not is_array(value):
        raise TypeError(f"a tensor is a NumPy or CuPy array, not a {type(value).__name__}")


def lineage(tensor: object) -> Iterator[NDArray[Any]]:
    """Yield an array, then each array that it is a view of, ending with its root.

    The chain may pass through other objects, as it does for `as_strided` and memoryviews.
    """
    link: Any = tensor
    seen = set()
    while link is not None and id(link) not in seen:
        seen.add(id(link))
        if is_array(link):
            yield link
        link = link.obj if isinstance(link, memoryview) else getattr(link, "base", None)


def locate(tensor: Any, buffer: Buffer) -> BufferResource:
    address = tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.data.ptr
    offset = address - buffer.address
    if tensor.size == 0:  # With no first element, its address may lie anywhere.
        offset = min(max(offset, 0), buffer.nbytes)
    return BufferResource(buffer, offset)
