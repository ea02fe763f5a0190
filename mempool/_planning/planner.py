"""`mempool.plan` and its result."""

import enum
import numbers
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mempool import _planner
from mempool._planning.lifetimes import Integers, Lifetime, LifetimeTable, to_table
from mempool._sizes import parse_size

# Threads race independent searches, so more than this add little.
_DEFAULT_THREADS = 8


class MemoryAffinity(str, enum.Enum):
    """How buffers share memory: ranges of one allocation, or whole blobs in turn."""

    OFFSET = "offset"
    BLOB = "blob"

    @classmethod
    def _missing_(cls, value: object) -> "MemoryAffinity":
        for member in cls:
            if isinstance(value, str) and value.lower() == member.value:
                return member
        raise ValueError(f"affinity must be 'offset' or 'blob', not {value!r}")


@dataclass(frozen=True)
class Plan:
    """Where each buffer goes, in input order.

    `lower_bound` is the peak of live bytes, and `proved_bound` the size below which no plan
    exists. In a blob plan, `blobs` indexes `blob_sizes`, which falls, and `offsets` lay the
    blobs end to end.
    """

    affinity: MemoryAffinity
    size: int
    lower_bound: int
    proved_bound: int
    offsets: list[int] = field(repr=False)
    blobs: list[int] | None = field(repr=False)
    blob_sizes: list[int] | None = field(repr=False)
    seconds: float = field(compare=False)

    @property
    def optimal(self) -> bool:
        """Whether it is proved that no plan is smaller."""
        return self.size == self.proved_bound


class CapacityError(ValueError):
    """No plan within the capacity was found. `plan` is the smallest one that was."""

    def __init__(self, capacity: int, plan: Plan) -> None:
        super().__init__(capacity, plan)
        self.capacity = capacity
        self.plan = plan

    @property
    def proved(self) -> bool:
        """True if no plan fits, False if time ran out."""
        return self.plan.proved_bound > self.capacity

    def __str__(self) -> str:
        if self.proved:
            return (
                f"proved impossible: no plan fits in {self.capacity:,} bytes, "
                f"as any needs at least {self.plan.proved_bound:,}"
            )
        return (
            f"out of time: no plan within {self.capacity:,} bytes was found, and the best needs "
            f"{self.plan.size:,}; a longer time limit may find one"
        )


def plan(
    lifetimes: Iterable[Lifetime] | Iterable[Sequence[int]] | NDArray[Any],
    affinity: MemoryAffinity | str = "offset",
    capacity: int | str | None = None,
    time_limit: float = 1.0,
    *,
    alignment: int | str = 1,
    threads: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], object] | None = None,
) -> Plan:
    """Pack `Lifetime` objects, or rows of (lower, upper, size), into the smallest space.

    The search ends when the plan is proved best, when it fits `capacity`, or after
    `time_limit` seconds. It raises `CapacityError` if the plan does not fit. `alignment`
    applies to every buffer, on top of its own. `progress(size, lower_bound)` is called about
    20 times a second, and an exception from it ends the search.
    """
    started = time.perf_counter()

    return plan_table(
        to_table(lifetimes),
        MemoryAffinity(affinity),
        None if capacity is None else parse_size(capacity, "capacity"),
        time_limit,
        alignment=parse_size(alignment, "alignment"),
        threads=threads,
        seed=seed,
        progress=progress,
        started=started,
    )


def plan_table(
    table: LifetimeTable,
    affinity: MemoryAffinity,
    capacity: int | None,
    time_limit: float,
    *,
    alignment: int,
    threads: int | None,
    seed: int,
    progress: Callable[[int, int], object] | None,
    started: float,
) -> Plan:
    """Plan a table. The time limit counts from `started`, a `time.perf_counter()` reading."""
    check_search(time_limit, threads, seed)
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        threads = min(cores or 1, _DEFAULT_THREADS)
    as_blobs = affinity is MemoryAffinity.BLOB
    if as_blobs:
        cause = "offset {offset} is fixed, which a blob plan cannot honour"
        table.refuse(table.offset != _planner.NONE, cause)
    columns = (table.size, _alignments(table, alignment), table.offset, table.hint)
    try:
        offsets, blobs, blob_sizes, size, lower_bound, proved_bound = _planner.solve(
            np.stack(columns, axis=1),
            table.uses(),
            as_blobs,
            _planner.NONE if capacity is None else capacity,
            max(time_limit - (time.perf_counter() - started), 0),
            threads,
            int(seed) % 2**64,
            progress,
        )
    except _planner.SizesOverflow as error:
        raise ValueError(
            f"{table.describe(error.args[0])}: the sizes up to here, with alignment and fixed "
            "offsets, add up to more than 64 bits hold (2**63 - 2 bytes)"
        ) from None
    except _planner.FixedOffsetsClash as error:
        first, second = error.args
        raise ValueError(
            f"{table.describe(second)}: fixed offset {table.offset[second]} clashes with "
            f"{table.describe(first)}, which is live at the same time in the "
            f"{table.size[first]} bytes from {table.offset[first]}"
        ) from None
    result = Plan(
        affinity,
        size,
        lower_bound,
        proved_bound,
        offsets.tolist(),
        None if blobs is None else blobs.tolist(),
        None if blob_sizes is None else blob_sizes.tolist(),
        time.perf_counter() - started,
    )
    if capacity is not None and size > capacity:
        raise CapacityError(capacity, result)
    return result


def check_search(time_limit: float, threads: int | None, seed: int) -> None:
    if not isinstance(time_limit, numbers.Real) or not time_limit >= 0:
        raise ValueError(f"the time limit must be 0 or more seconds, not {time_limit!r}")
    for name, value in (("threads", 1 if threads is None else threads), ("seed", seed)):
        if not isinstance(value, numbers.Integral):
            raise TypeError(f"{name} must be an integer, not {value!r}")
    if threads is not None and not 1 <= threads <= _planner.MAX_THREADS:
        raise ValueError(f"threads must be from 1 to {_planner.MAX_THREADS}, not {threads}")


def _alignments(table: LifetimeTable, common: int) -> Integers:
    if common < 1:
        raise ValueError(f"alignment must be 1 or more, not {common}")
    factors: Integers = table.alignment // np.gcd(table.alignment, common)
    table.refuse(
        factors > (2**63 - 1) // common,
        f"alignments {{alignment}} and {common} have no common multiple within 64 bits",
    )
    alignments = factors * common
    misaligned = (table.offset > 0) & (table.offset % alignments != 0)
    if misaligned.any():
        needed = alignments[misaligned.argmax()]
        table.refuse(misaligned, f"offset {{offset}} is not a multiple of the alignment, {needed}")
    return alignments
