"""Records when tensors live, and turns that into the layout of a pool."""

import numbers
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import ClassVar

from mempool._managers.tensor import ManagedTensor
from mempool._planning import Lifetime, MemoryAffinity, Plan, plan

DEFAULT_TIME_LIMIT = 0.25


class Timeline:
    """The lifetimes of one group and those nested in it. Each opening and closing is a tick."""

    def __init__(self) -> None:
        self.ticks = 0
        self.opened: dict[ManagedTensor, int] = {}
        self.closed: dict[ManagedTensor, tuple[int, int]] = {}


@dataclass(frozen=True)
class Layout:
    """The allocations that make up one pool, and each tensor's (allocation, offset)."""

    sizes: tuple[int, ...]
    alignments: tuple[int, ...]
    places: dict[ManagedTensor, tuple[int, int]]
    lower_bound: int
    optimal: bool


class LifetimeManager(ABC):
    """Plans once every size and interval is known, and keeps the plan until one is added."""

    affinity: ClassVar[MemoryAffinity]

    def __init__(self, time_limit: float = DEFAULT_TIME_LIMIT) -> None:
        if not isinstance(time_limit, numbers.Real) or not time_limit >= 0:
            raise ValueError(f"time_limit must be 0 or more seconds, not {time_limit!r}")
        self._time_limit: float = float(time_limit)
        # The owning manager shares this lock, so that lifetimes and pools change together.
        self._lock: threading.RLock = threading.RLock()
        self._has_manager: bool = False
        self._timelines: dict[Timeline, None] = {}  # an ordered set
        self._cached_layout: Layout | None = None

    @property
    def required_bytes(self) -> int:
        """The size of one pool."""
        return sum(self._layout().sizes)

    @property
    def lower_bound(self) -> int:
        """The most bytes that are live at once in any group. No plan needs fewer."""
        return self._layout().lower_bound

    @property
    def unshared_bytes(self) -> int:
        """What the tensors would take with no sharing."""
        return sum(tensor.nbytes for tensor in self._layout().places)

    @property
    def blob_sizes(self) -> tuple[int, ...]:
        """The allocations that make up one pool, largest first."""
        return self._layout().sizes

    @property
    def optimal(self) -> bool:
        """Whether it is proved that no plan of this affinity is smaller."""
        return self._layout().optimal

    def __str__(self) -> str:
        with self._lock:
            still_open = sum(len(timeline.opened) for timeline in self._timelines)
            if still_open:
                return f"{self.affinity.value} plan: not made yet, lifetimes open: {still_open}"
            return (
                f"{self.affinity.value} plan: {self.required_bytes:,} bytes "
                f"(lower bound {self.lower_bound:,}, unshared {self.unshared_bytes:,})"
            )

    # These two make no call, so no interrupt can come between their changes.

    def _open(self, timeline: Timeline, tensor: ManagedTensor) -> None:
        self._cached_layout = None
        self._timelines[timeline] = None
        timeline.opened[tensor] = timeline.ticks
        timeline.ticks += 1

    def _close(self, timeline: Timeline, tensor: ManagedTensor) -> None:
        timeline.closed[tensor] = timeline.opened[tensor], timeline.ticks
        del timeline.opened[tensor]
        timeline.ticks += 1

    def _layout(self) -> Layout:
        with self._lock:
            if self._cached_layout is None:
                self._refuse_open_lifetimes()
                self._cached_layout = self._plan()
            return self._cached_layout

    def _refuse_open_lifetimes(self) -> None:
        tensors = [tensor for timeline in self._timelines for tensor in timeline.opened]
        if tensors:
            named = ", ".join(map(repr, islice(tensors, 3)))
            more = f" and {len(tensors) - 3} more" if len(tensors) > 3 else ""
            raise RuntimeError(
                f"cannot plan while lifetimes are open: call finish() on {named}{more}"
            )

    def _plan(self) -> Layout:
        # Groups never hold one pool together, so they are planned as if run one after another.
        # They then cost their maximum, and no time goes on a group that is not the largest.
        tensors: list[ManagedTensor] = []
        lifetimes = []
        places = {}
        start = 0
        for timeline in self._timelines:
            for tensor, (lower, upper) in timeline.closed.items():
                places[tensor] = 0, 0
                if tensor.nbytes:
                    interval = start + lower, start + upper
                    step = self._offset_alignment(tensor)
                    lifetimes.append(Lifetime(tensor, *interval, tensor.nbytes, alignment=step))
                    tensors.append(tensor)
            start += timeline.ticks
        if not tensors:  # Empty tensors still need a buffer to be views of.
            return Layout((0,) if places else (), (1,) if places else (), places, 0, True)
        result = plan(lifetimes, self.affinity, time_limit=self._time_limit)
        places.update(zip(tensors, self._places(result, tensors), strict=True))
        sizes: dict[int, int] = {}
        alignments: dict[int, int] = {}
        for tensor in tensors:
            blob, offset = places[tensor]
            sizes[blob] = max(sizes.get(blob, 0), offset + tensor.nbytes)
            alignments[blob] = max(alignments.get(blob, 1), tensor._least_alignment)
        blobs = range(len(sizes))
        return Layout(
            tuple(sizes[blob] for blob in blobs),
            tuple(alignments[blob] for blob in blobs),
            places,
            result.lower_bound,
            result.optimal,
        )

    @abstractmethod
    def _offset_alignment(self, tensor: ManagedTensor) -> int:
        """What the planner must align this tensor's offset to."""

    @abstractmethod
    def _places(self, result: Plan, tensors: Sequence[ManagedTensor]) -> list[tuple[int, int]]:
        """Each tensor's allocation, counted from the largest, and its offset there."""


class OffsetLifetimeManager(LifetimeManager):
    """A pool is one allocation, in which tensors are packed freely."""

    affinity = MemoryAffinity.OFFSET

    def _offset_alignment(self, tensor: ManagedTensor) -> int:
        return tensor._alignment

    def _places(self, result: Plan, tensors: Sequence[ManagedTensor]) -> list[tuple[int, int]]:
        return [(0, offset) for offset in result.offsets]


class BlobLifetimeManager(LifetimeManager):
    """A pool is several allocations, each of which holds one tensor at a time."""

    affinity = MemoryAffinity.BLOB

    def _offset_alignment(self, tensor: ManagedTensor) -> int:
        return 1  # Every tensor starts its blob, which the allocator aligns.

    def _places(self, result: Plan, tensors: Sequence[ManagedTensor]) -> list[tuple[int, int]]:
        assert result.blobs is not None
        homes = {tensor: timeline for timeline in self._timelines for tensor in timeline.closed}
        slots = [(homes[t], blob) for t, blob in zip(tensors, result.blobs, strict=True)]
        needs: dict[tuple[Timeline, int], int] = {}
        for tensor, slot in zip(tensors, slots, strict=True):
            needs[slot] = max(needs.get(slot, 0), tensor.nbytes)
        # Pairing the groups' slots by rank is the cheapest way to share them, so this can only
        # improve on a search that was cut short.
        ranks = {}
        ranked = dict.fromkeys(self._timelines, 0)
        for slot in sorted(needs, key=needs.__getitem__, reverse=True):
            ranks[slot] = ranked[slot[0]]
            ranked[slot[0]] += 1
        return [(ranks[slot], 0) for slot in slots]
