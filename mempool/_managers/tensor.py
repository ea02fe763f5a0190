"""A tensor that has a shape from the start, and memory only while its group is acquired."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mempool._layout import Shape, array_layout, refuse_objects
from mempool._managers.allocation import CACHE_LINE, element_alignment
from mempool._sizes import parse_size

# Below this, padding to a cache line wastes a large share and speeds nothing up.
_SMALLEST_PADDED = 4 * CACHE_LINE
_LARGEST_ALIGNMENT = 1 << 30


class Owner(Protocol):
    """What a tensor needs of its group."""

    @property
    def is_acquired(self) -> bool: ...

    def _array_of(self, tensor: "ManagedTensor") -> NDArray[Any]: ...


class ManagedTensor:
    """What `MemoryGroup.manage` returns. Its memory is `array`."""

    def __init__(
        self,
        group: Owner,
        shape: Shape,
        dtype: DTypeLike,
        alignment: int | None,
        name: str | None,
    ) -> None:
        self._group = group
        self._shape, self._dtype, self._nbytes = array_layout(shape, dtype)
        refuse_objects(self._dtype)
        self.name = name
        self._least_alignment = element_alignment(self._dtype)
        if alignment is None:
            wanted = CACHE_LINE if self._nbytes >= _SMALLEST_PADDED else 1
        else:
            wanted = parse_size(alignment, "alignment")
            if wanted.bit_count() != 1 or wanted > _LARGEST_ALIGNMENT:
                raise ValueError(f"alignment must be a power of two up to 1 GiB, not {alignment!r}")
            self._least_alignment = max(self._least_alignment, wanted)
        self._alignment = max(self._least_alignment, wanted)
        # Only in a group without a manager.
        self._own_array: NDArray[Any] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def nbytes(self) -> int:
        return self._nbytes

    @property
    def is_bound(self) -> bool:
        """Whether `array` can be read now."""
        return self._own_array is not None or self._group.is_acquired

    @property
    def array(self) -> NDArray[Any]:
        """A NumPy or CuPy array over exactly this tensor's bytes, with undefined contents.

        One kept past the group's release stays safe to touch, but others may overwrite it.
        """
        return self._group._array_of(self) if self._own_array is None else self._own_array

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        """Without this, NumPy would take the tensor for one Python object. It casts the result."""
        array = np.asarray(self.array)
        return array.copy() if copy else array

    def __repr__(self) -> str:
        name = "" if self.name is None else f" {self.name!r}"
        return f"<ManagedTensor{name} {self._shape} {self._dtype}>"
