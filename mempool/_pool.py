"""The pool, as programs see it."""

# `mempool run` imports this module while NumPy's import is ending, so neither it nor anything
# that it imports may import NumPy at the top. What installing does not need is imported late, to
# keep start-up short.
from __future__ import annotations

import functools
import os
import weakref
from typing import TYPE_CHECKING, Any, SupportsIndex

from mempool import _core
from mempool._core.scopes import AllocatorScope
from mempool._devices import find_device
from mempool._layout import Shape, array_layout
from mempool._sizes import parse_size

if TYPE_CHECKING:
    from collections.abc import Callable

    from numpy.typing import DTypeLike, NDArray

    from mempool._stats import MemoryStats


class Pool(AllocatorScope):
    """A caching allocator for one device, safe on any thread.

        pool = mempool.Pool(limit="1GiB")
        with pool:
            a = np.ones(1000)  # comes from the pool

    `limit` caps live bytes on the host, and the bytes held in a CUDA or pinned pool. Arrays and
    buffers keep their memory valid, even once the pool object is gone. A CUDA pool maps memory
    piece by piece if the process has one device and is not a rank of a parallel job. Otherwise, or
    given `mapped=False`, it takes plain blocks from the driver, as CUDA IPC needs.
    """

    def __init__(
        self,
        device: str = "cpu",
        limit: SupportsIndex | str | None = None,
        label: str | None = None,
        *,
        mapped: bool | None = None,
    ) -> None:
        home = find_device(device)
        self._on_cuda = home.ordinal >= 0
        if mapped is None:
            mapped = self._on_cuda and _maps_by_default()
        self._raw = _core.RawPool(home, mapped)
        self._raw.limit = _cupy_limit(home) if limit is None and self._on_cuda else limit
        self.label = label
        all_pools.add(weakref.ref(self, all_pools.discard))
        if home is not _core.HOST:
            from mempool._cuda import register

            register(self._raw)
            # The cache goes now, as CuPy's would. Blocks that outlive the pool follow later.
            trim = _core.trim_outside_capture if self._on_cuda else _core.RawPool.trim
            weakref.finalize(self, trim, self._raw).atexit = False

    @property
    def device(self) -> str:
        return self._raw.device.name

    @property
    def limit(self) -> int | None:
        """The most bytes allowed. Lowering it frees no array, and refuses new ones."""
        return self._raw.limit

    @limit.setter
    def limit(self, limit: SupportsIndex | str | None) -> None:
        self._raw.limit = limit

    def allocate(self, nbytes: SupportsIndex | str, alignment: int = 64) -> _core.Buffer:
        """Return `nbytes` of uninitialised memory, aligned to a power of two."""
        return _core.allocate(self._raw, nbytes, alignment)

    def empty(self, shape: Shape, dtype: DTypeLike = float, order: str = "C") -> NDArray[Any]:
        """Return an uninitialised array from this pool: CuPy's on a CUDA device."""
        return self._make("empty", shape, dtype, order)

    def zeros(self, shape: Shape, dtype: DTypeLike = float, order: str = "C") -> NDArray[Any]:
        """Return an array of zeros from this pool: CuPy's on a CUDA device."""
        return self._make("zeros", shape, dtype, order)

    def _make(self, maker: str, shape: Shape, dtype: DTypeLike, order: str) -> NDArray[Any]:
        shape, dtype, nbytes = array_layout(shape, dtype)
        library = __import__("cupy" if self._on_cuda else "numpy")
        make: Callable[..., NDArray[Any]] = getattr(library, maker)
        if self._on_cuda:
            with library.cuda.Device(self._raw.device.ordinal), self:
                return make(shape, dtype, order)
        try:
            with self:
                return make(shape, dtype, order)
        except MemoryError:
            raise self._raw.refusal(nbytes) from None

    def owns(self, data: object) -> bool:
        """Whether an array, a view, a buffer or a memoryview lies in this pool's memory."""
        import numpy as np

        if isinstance(data, memoryview):
            data = np.asarray(data)
        if isinstance(data, np.ndarray):
            return self._raw.contains(data.ctypes.data)
        if isinstance(data, _core.Buffer):
            return self._raw.contains(data.address)
        address = getattr(getattr(data, "data", data), "ptr", None)  # CuPy's arrays and pointers
        return isinstance(address, int) and self._raw.contains(address)

    def record_stream(self, data: object, stream: object) -> None:
        """Say that a CuPy array is used on `stream`, besides the one that it was made on.

        Its memory is then not reused before that stream has done the work that it had been given
        when the array was freed.
        """
        if not self._on_cuda:
            raise TypeError(f"only CUDA memory is ordered by streams, and this is {self.device}")
        buffer = data if isinstance(data, _core.Buffer) else _core.buffer_under(data)
        if buffer is None or (buffer.nbytes and not self.owns(buffer)):
            raise ValueError(f"this {type(data).__name__} does not come from {self!r}")
        buffer.record_stream(stream)

    def trim(self) -> int:
        """Give cached memory back to the system now, and return how many bytes."""
        return _core.trim_outside_capture(self._raw) if self._on_cuda else self._raw.trim()

    def check(self) -> None:
        """Verify the pool's records, and raise RuntimeError naming any rule that is broken."""
        self._raw.check()

    def stats(self) -> MemoryStats:
        from mempool._stats import MemoryStats

        return MemoryStats(**self._raw.stats())

    def reset_stats(self) -> None:
        """Zero this pool's counts. Current usage stays, and becomes the peak."""
        self._raw.reset_stats()

    def _allocator(self) -> object:
        return self.malloc if self._on_cuda else _core.new_numpy_handler(self._raw)

    # The methods of CuPy's pools. Like CuPy's, those that count bytes never wait for the device.

    @functools.cached_property
    def malloc(self) -> Callable[[int], Any]:
        """The function to give to CuPy's `set_allocator` or `set_pinned_memory_allocator`.

        While another CUDA device is current, it serves from that device's default pool.
        """
        raw = self._raw
        if self._on_cuda:
            return _core.CupyAllocator(
                lambda ordinal: (
                    raw if ordinal == raw.device.ordinal else default_pool(f"cuda:{ordinal}")._raw
                )
            ).malloc
        if self.device != "pinned":
            raise AttributeError("only CUDA and pinned pools have malloc; use allocate()")
        from mempool._cuda.staging import allocate_pinned

        return functools.partial(allocate_pinned, raw)

    def free_all_blocks(self, stream: object = None) -> None:
        """As `trim`. The cache of every stream goes, whichever is named."""
        self.trim()

    def n_free_blocks(self) -> int:
        return self._raw.count_cached()

    def used_bytes(self) -> int:
        """The bytes of live blocks, as rounded up."""
        held, cached = self._raw.held_and_cached()
        return held - cached

    def free_bytes(self) -> int:
        return self._raw.held_and_cached()[1]

    def total_bytes(self) -> int:
        return self._raw.held_and_cached()[0]

    def set_limit(
        self, size: SupportsIndex | str | None = None, fraction: float | None = None
    ) -> None:
        """Set `limit` in bytes, or as a share of the device. As in CuPy, 0 means none."""
        if fraction is not None:
            if size is not None:
                raise ValueError("give a limit's size or its fraction, not both")
            size = _share(self._raw.device, fraction)
        self.limit = parse_size(size or 0, "limit") or None

    def get_limit(self) -> int:
        return self.limit or 0

    def __repr__(self) -> str:
        return f"Pool({self.device!r}, limit={self.limit}, label={self.label!r})"


# Set for each rank by the launchers of MPI, by Slurm, and by torchrun and its kin.
_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "PMIX_RANK",
    "SLURM_PROCID",
    "LOCAL_RANK",
    "RANK",
)


def _maps_by_default() -> bool:
    """Only plain memory follows the peer access that a program enables between its devices, and
    only plain memory can be shared through CUDA IPC, as the ranks of a job do."""
    choice = os.environ.get("MEMPOOL_CUDA_MAPPED", "").strip()
    if choice:
        return choice != "0"
    is_rank = any(name in os.environ for name in _RANK_VARIABLES)
    return not is_rank and _core.cuda_device_count("cuda") == 1


def _share(device: _core.Device, fraction: float) -> int:
    if not 0 <= fraction <= 1:
        raise ValueError(f"a limit's fraction must be from 0 to 1, not {fraction!r}")
    return int(device.memory_size * fraction)


def _cupy_limit(device: _core.Device) -> int | None:
    name = "CUPY_GPU_MEMORY_LIMIT"
    text = os.environ.get(name, "").strip()
    if not text.endswith("%"):
        return parse_size(text or 0, name) or None
    try:
        return _share(device, float(text[:-1]) / 100) or None
    except ValueError:
        raise ValueError(f"cannot read {name} {text!r}: a percentage is from 0% to 100%") from None


# Copying a set is atomic, which iterating over a WeakSet is not.
all_pools: set[weakref.ref[Pool]] = set()
_default_pools: dict[str, Pool] = {}


def default_pool(device: str = "cpu") -> Pool:
    """Return the pool that `install` uses for a device."""
    name = find_device(device).name
    if name not in _default_pools:
        pool = Pool(name, label="default")
        if name == "cpu":
            pool._raw = _core.default_host_pool()  # It may be serving malloc already.
        _default_pools.setdefault(name, pool)
    return _default_pools[name]


# A worker's counts are its own.
os.register_at_fork(after_in_child=_core.reset_all_stats)


def trim_default_pools() -> None:
    for pool in list(_default_pools.values()):
        pool.trim()
