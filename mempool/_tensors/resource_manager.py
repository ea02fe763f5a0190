"""The resource manager. Its single loans and returns are compiled, in tensor_table.pxi."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from mempool._allocator import Allocator
from mempool._core import Buffer, TensorTable
from mempool._devices import find_device
from mempool._layout import Shape, array_layout, refuse_objects
from mempool._managers.allocation import allocate_checked, check_allocator
from mempool._managers.stream_fence import StreamFence, fence_for
from mempool._pool import default_pool
from mempool._sizes import parse_size
from mempool._tensors.tables import TableView, TensorStatus, format_table, status_of
from mempool._tensors.views import BufferResource, check_array, is_array, lineage, locate

Tensor = NDArray[Any]
Layout = tuple[tuple[int, ...], np.dtype[Any], int]

# Storage may pass to a tensor of any dtype, so it is aligned for the widest.
_STORAGE_ALIGNMENT = 16

# Copying a set is atomic, which iterating over a WeakSet is not.
_managers: set[weakref.ref[ResourceManager]] = set()
_global_managers: dict[str, ResourceManager] = {}


class ResourceManager(TensorTable):
    """Lends NumPy or CuPy arrays, and reuses the storage of those returned. Safe on any thread.

        with resources.borrow((2, 3), "float32") as scratch:
            ...

    Storage comes from `allocator`, or else from the default pool of `device`, or of "cpu".
    At most `cache_limit` bytes of it are kept idle.
    """

    def __init__(
        self,
        label: str | None = None,
        device: str | None = None,
        *,
        allocator: Allocator | None = None,
        cache_limit: SupportsIndex | str = "256MiB",
    ) -> None:
        if allocator is None:
            allocator = default_pool("cpu" if device is None else device)
        check_allocator(allocator)
        self._device = find_device(allocator.device).name
        if device is not None and find_device(device).name != self._device:
            raise ValueError(f"device is {device!r}, but the allocator's is {self._device!r}")
        self.label = label
        self._allocator = allocator
        self.cache_limit = cache_limit
        _managers.add(weakref.ref(self, _managers.discard))

    @property
    def device(self) -> str:
        return self._device

    @property
    def allocator(self) -> Allocator:
        return self._allocator

    @property
    def tensor_buffer_table(self) -> Mapping[Tensor, Buffer]:
        return TableView(self, lambda buffer, _: buffer)

    @property
    def tensor_status_table(self) -> Mapping[Tensor, TensorStatus]:
        return TableView(self, lambda _, is_idle: status_of(is_idle))

    def allocate_tensors(
        self, shapes: Iterable[Shape], dtype: DTypeLike = float, *, zero: bool = False
    ) -> list[Tensor]:
        """Lend an array for each shape; or, failing, none."""
        layouts = [self._layout(shape, dtype) for shape in shapes]
        tensors: list[Tensor] = []
        try:
            for shape, element, _ in layouts:
                tensors.append(self.allocate_tensor(shape, element, zero=zero))
        except BaseException:
            while tensors:
                self._forget(tensors.pop())
            raise
        return tensors

    def allocate_unmanaged_tensor(
        self, shape: Shape, dtype: DTypeLike = float, *, zero: bool = False
    ) -> Tensor:
        """Return an array that is in no table, and is freed with its last reference."""
        lengths, element, nbytes = self._layout(shape, dtype)
        return self.allocate_unmanaged_buffer(nbytes, zero=zero).as_array(lengths, element)

    def allocate_unmanaged_tensors(
        self, shapes: Iterable[Shape], dtype: DTypeLike = float, *, zero: bool = False
    ) -> list[Tensor]:
        layouts = [self._layout(shape, dtype) for shape in shapes]
        return [self.allocate_unmanaged_tensor(*layout[:2], zero=zero) for layout in layouts]

    def allocate_unmanaged_buffer(
        self, nbytes: SupportsIndex | str, *, zero: bool = False
    ) -> Buffer:
        """Return a buffer that is in no table, and is freed with its last reference."""
        buffer = self._allocate_making_room(parse_size(nbytes, "nbytes"))
        if zero:
            buffer.fill(0)
        return buffer

    def allocate_unmanaged_buffers(
        self, sizes: Iterable[SupportsIndex | str], *, zero: bool = False
    ) -> list[Buffer]:
        if isinstance(sizes, str):
            raise TypeError(f"expected several sizes, not the text {sizes!r}: put it in a list")
        return [self.allocate_unmanaged_buffer(nbytes, zero=zero) for nbytes in sizes]

    def return_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Return each array. Warnings come last, so one raised as an error strands no loan."""
        for tensor in [each for each in _as_batch(tensors) if not self._take_back(each)]:
            self._warn("return", tensor)

    def release_tensor(self, tensor: Tensor) -> None:
        """Forget an array. It stays valid while referenced, and is never lent again."""
        if not self._forget(tensor):
            self._warn("release", tensor)

    def release_tensors(self, tensors: Iterable[Tensor]) -> None:
        for tensor in [each for each in _as_batch(tensors) if not self._forget(each)]:
            self._warn("release", tensor)

    def release_all(self) -> None:
        """Empty both tables. Arrays stay valid while referenced."""
        for tensor, _, _ in self._entries():
            self._forget(tensor)

    def is_tensor_available(self, tensor: Tensor) -> bool:
        """Whether an array, or the root of a view, is idle here."""
        entry = self._root_entry(tensor)
        return entry is not None and entry[1]

    def is_managing_tensor(self, tensor: Tensor) -> bool:
        """Whether an array, or the root of a view, is in the tables."""
        return self._root_entry(tensor) is not None

    def is_managing_buffer(self, buffer: Buffer) -> bool:
        if not isinstance(buffer, Buffer):
            raise TypeError(f"expected a mempool.Buffer, not a {type(buffer).__name__}")
        return self._holds_buffer(buffer)

    def buffer_resource(self, tensor: Tensor) -> BufferResource:
        """Return the buffer of an array's root, and the array's byte offset in it.

        A root that is not managed here gets a new buffer that shares its memory.
        """
        entry = self._root_entry(tensor)
        if entry:
            return locate(tensor, entry[0])
        *_, root = lineage(tensor)
        return locate(tensor, Buffer.wrap(root))

    def buffer_resources(self, tensors: Iterable[Tensor]) -> list[BufferResource]:
        return [self.buffer_resource(tensor) for tensor in _as_batch(tensors)]

    def _root_entry(self, tensor: Tensor) -> tuple[Buffer, bool] | None:
        check_array(tensor)
        return next(filter(None, map(self._entry, lineage(tensor))), None)

    @staticmethod
    def _layout(shape: Shape, dtype: DTypeLike) -> Layout:
        lengths, element, nbytes = array_layout(shape, dtype)
        refuse_objects(element)
        if element.itemsize == 0 and element.kind in "SU":
            raise TypeError(f"dtype {dtype!r} has no size: give one, as in '{element.kind}16'")
        return lengths, element, nbytes

    def _new_storage(
        self, slot: object, nbytes: int, make_room: bool
    ) -> tuple[Buffer, StreamFence | None]:
        buffer = self._allocate_making_room(nbytes) if make_room else self._allocate(nbytes)
        return buffer, fence_for(slot, [buffer])

    def _allocate(self, nbytes: int) -> Buffer:
        return allocate_checked(self._allocator, nbytes, _STORAGE_ALIGNMENT)

    def _allocate_making_room(self, nbytes: int) -> Buffer:
        """Before failing, give up our idle storage, then that of managers we compete with."""
        try:
            return self._allocate(nbytes)
        except MemoryError:
            for manager in self, *(reference() for reference in _managers.copy()):
                if manager is not None and self._competes_with(manager) and manager.trim():
                    with suppress(MemoryError):
                        return self._allocate(nbytes)
            raise

    def _competes_with(self, other: ResourceManager) -> bool:
        # Host pools run into their own limits; on a GPU all allocators share what is scarce.
        return other._allocator is self._allocator or other._device == self._device != "cpu"

    def _warn_not_returned(self, tensor: Tensor) -> None:
        self._warn("return", tensor)  # The compiled caller has no frame.

    def _warn(self, action: str, tensor: Tensor) -> None:
        if self._entry(tensor):
            cause = "it has already been returned"
        elif self._root_entry(tensor):
            cause = f"it is a view; {action} the array that was lent"
        else:
            cause = "it is foreign, unmanaged or released, or is stale: returned earlier"
        warnings.warn(
            f"{self!r} did not {action} a {tensor.dtype} array of shape {tensor.shape}: {cause}",
            RuntimeWarning,
            stacklevel=3,
        )

    def __repr__(self) -> str:
        return f"ResourceManager(label={self.label!r}, device={self._device!r})"

    def __str__(self) -> str:
        return format_table(repr(self), self)


def _as_batch(tensors: Iterable[Tensor]) -> list[Tensor]:
    if is_array(tensors):
        raise TypeError("expected several tensors, but got one array: put it in a list")
    batch = list(tensors)
    for tensor in batch:
        check_array(tensor)
    return batch


def trim_managers() -> None:
    for reference in _managers.copy():
        manager = reference()
        if manager is not None:
            manager.trim()


def global_manager(device: str = "cpu") -> ResourceManager:
    """Return the one manager that the whole process shares for a device."""
    name = find_device(device).name
    return _global_managers.get(name) or _global_managers.setdefault(
        name, ResourceManager("global", name)
    )
