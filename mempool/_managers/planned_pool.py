"""One copy of a plan's memory, and one group's hold on it."""

import threading
from typing import Any

from numpy.typing import NDArray

from mempool._allocator import Allocator
from mempool._managers.allocation import allocate_checked
from mempool._managers.lifetimes import Layout
from mempool._managers.stream_fence import fence_for
from mempool._managers.tensor import ManagedTensor


class PlannedPool:
    def __init__(self, layout: Layout, allocator: Allocator) -> None:
        self.places = layout.places
        self.buffers = [
            allocate_checked(allocator, size, alignment)
            for size, alignment in zip(layout.sizes, layout.alignments, strict=True)
        ]
        self.fence = fence_for(self, self.buffers)


class Binding:
    """Lasts from a group's acquire to its release.

    Arrays are made on first use, so acquiring costs the same for any number of tensors.
    """

    def __init__(self, pool: PlannedPool, outer: "Binding | None" = None) -> None:
        self.pool = pool
        self.outer = outer  # that of the parent, for a nested group
        # Not its identifier, which passes to a new thread when this one ends.
        self.thread = threading.current_thread()
        self._arrays: dict[ManagedTensor, NDArray[Any]] = {}

    def array_of(self, tensor: ManagedTensor) -> NDArray[Any]:
        array = self._arrays.get(tensor)
        if array is None:
            blob, offset = self.pool.places[tensor]
            array = self.pool.buffers[blob].as_array(tensor.shape, tensor.dtype, offset)
            array = self._arrays.setdefault(tensor, array)
        return array
