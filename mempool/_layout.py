"""Checks the shape and dtype of an array that is about to be made."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex

from mempool._sizes import MAX_SIZE

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import DTypeLike

Shape = SupportsIndex | Iterable[SupportsIndex]


def array_layout(shape: Shape, dtype: DTypeLike) -> tuple[tuple[int, ...], np.dtype[Any], int]:
    """Return the shape as a tuple, the dtype, and the array's size in bytes."""
    import numpy as np

    try:
        lengths = tuple(map(operator.index, shape if isinstance(shape, Iterable) else (shape,)))
    except TypeError:
        raise TypeError(f"a shape is an integer or a sequence of integers, not {shape!r}") from None
    if lengths and min(lengths) < 0:
        raise ValueError(f"shape {lengths} has a negative length")
    element = np.dtype(dtype)
    nbytes = math.prod(lengths) * element.itemsize
    if nbytes > MAX_SIZE:
        raise ValueError(f"a {element} array of shape {lengths} is too large: its size overflows")
    return lengths, element, nbytes


def refuse_objects(dtype: np.dtype[Any]) -> None:
    """Raw bytes read as references would crash the interpreter."""
    if dtype.hasobject:
        raise TypeError(f"dtype {dtype} holds references to objects, so cannot live in raw memory")
