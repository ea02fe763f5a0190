"""What an allocator is, and the simplest one."""

from typing import Protocol, SupportsIndex, runtime_checkable

from mempool._core import Buffer, allocate_from_system
from mempool._devices import find_device


@runtime_checkable
class Allocator(Protocol):
    """Anything that makes buffers. Your own class can return `Buffer.wrap(memory)`."""

    @property
    def device(self) -> str: ...

    def allocate(self, nbytes: int, alignment: int, /) -> Buffer: ...


class SystemAllocator:
    """Takes every buffer from the system and returns it there, with no cache and no counts."""

    def __init__(self, device: str = "cpu") -> None:
        self._device = find_device(device)

    @property
    def device(self) -> str:
        return self._device.name

    def allocate(self, nbytes: SupportsIndex | str, alignment: int = 64) -> Buffer:
        """Return `nbytes` of uninitialised memory, aligned to a power of two."""
        return allocate_from_system(self._device, nbytes, alignment)

    def __repr__(self) -> str:
        return f"SystemAllocator({self.device!r})"
