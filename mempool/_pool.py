"""The pool, as programs see it."""

# `mempool run` imports this module while NumPy's import is ending, so neither it nor anything
# that it imports may import NumPy at the top.
from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, SupportsIndex

from mempool import _core
from mempool._devices import find_device
from mempool._layout import Shape, array_layout
from mempool._stats import MemoryStats

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import DTypeLike, NDArray

# For each open `with pool:` of this context, the pool and the handler that it displaced.
_entered: ContextVar[tuple[tuple[Pool, object], ...]] = ContextVar("mempool_entered", default=())


class Pool:
    """A caching allocator for one device, safe on any thread.

        pool = mempool.Pool(limit="1GiB")
        with pool:
            a = np.ones(1000)  # comes from the pool

    `limit` caps live bytes. Arrays and buffers keep their memory valid, even once the pool
    object is gone.
    """

    def __init__(
        self, device: str = "cpu", limit: SupportsIndex | str | None = None, label: str | None = None
    ) -> None:
        self._raw = _core.RawPool(find_device(device))
        self._raw.limit = limit
        self.label = label

    @property
    def device(self) -> str:
        return self._raw.device.name

    @property
    def limit(self) -> int | None:
        """The most live bytes allowed. Lowering it frees no array, and refuses new ones."""
        return self._raw.limit

    @limit.setter
    def limit(self, limit: SupportsIndex | str | None) -> None:
        self._raw.limit = limit

    def allocate(self, nbytes: SupportsIndex | str, alignment: int = 64) -> _core.Buffer:
        """Return `nbytes` of uninitialised memory, aligned to a power of two."""
        return self._raw.allocate(nbytes, alignment)

    def empty(self, shape: Shape, dtype: DTypeLike = float, order: str = "C") -> NDArray[Any]:
        """Return an uninitialised array from this pool."""
        import numpy as np

        return self._make(np.empty, shape, dtype, order)

    def zeros(self, shape: Shape, dtype: DTypeLike = float, order: str = "C") -> NDArray[Any]:
        """Return an array of zeros from this pool."""
        import numpy as np

        return self._make(np.zeros, shape, dtype, order)

    def _make(
        self, make: Callable[..., NDArray[Any]], shape: Shape, dtype: DTypeLike, order: str
    ) -> NDArray[Any]:
        shape, dtype, nbytes = array_layout(shape, dtype)
        try:
            with self:
                return make(shape, dtype, order)
        except MemoryError:
            raise self._raw.refusal(nbytes) from None

    def owns(self, data: object) -> bool:
        """Whether an array, a view, a buffer or a memoryview lies in this pool's memory."""
        import numpy as np

        if isinstance(data, memoryview):
            data = data.obj
        if isinstance(data, _core.Buffer):
            return self._raw.contains(data.address)
        return isinstance(data, np.ndarray) and self._raw.contains(data.ctypes.data)

    def trim(self) -> int:
        """Give cached memory back to the system now, and return how many bytes."""
        return self._raw.trim()

    def check(self) -> None:
        """Verify the pool's records, and raise RuntimeError naming any rule that is broken."""
        self._raw.check()

    def stats(self) -> MemoryStats:
        return MemoryStats(**self._raw.stats())

    def reset_stats(self) -> None:
        """Zero this pool's counts. Current usage stays, and becomes the peak."""
        self._raw.reset_stats()

    def __enter__(self) -> Pool:
        displaced = _core.set_numpy_handler(_core.new_numpy_handler(self._raw))
        _entered.set((*_entered.get(), (self, displaced)))
        return self

    def __exit__(self, *exception: object) -> None:
        entered = _entered.get()
        places = [place for place, (pool, _) in enumerate(entered) if pool is self]
        if not places:
            raise RuntimeError(f"{self!r} was not entered in this thread or task")
        outer, (_, displaced), inner = (
            entered[: places[-1]],
            entered[places[-1]],
            entered[places[-1] + 1 :],
        )
        if inner:  # Generators leave out of order: the next pool in inherits what we displaced.
            inner = ((inner[0][0], displaced), *inner[1:])
        else:
            _core.set_numpy_handler(displaced)
        _entered.set(outer + inner)

    def __repr__(self) -> str:
        return f"Pool({self.device!r}, limit={self.limit}, label={self.label!r})"
