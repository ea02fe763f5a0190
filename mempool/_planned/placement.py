"""From a recording's lifetimes to offsets in an arena."""

from dataclasses import dataclass

import numpy as np

from mempool._planning import CapacityError, Plan, plan
from mempool._planning.lifetimes import Integers

# The search ends this close to the lower bound, since the caller is waiting.
_GOOD_ENOUGH = 1.002

# As in the pool, neighbours are set apart within a page, so that they do not compete for cache
# sets. Here a block is padded only if that adds little to it.
_PAGE, _STAGGER, _MOST_PADDING = 4096, 13 * 64, 1 / 64


@dataclass(frozen=True)
class Placement:
    """Temporaries as rows of (lower, upper, size), with the bytes set aside and their plan."""

    rows: Integers
    capacities: Integers
    plan: Plan

    def ranges(self, request_count: int) -> bytes:
        """Return (start, end) for every request of the call, empty where it is not planned."""
        ranges = np.zeros((request_count, 2), np.int64)
        ranges[self.rows[:, 0], 0] = self.plan.offsets
        ranges[self.rows[:, 0], 1] = self.capacities + np.array(self.plan.offsets, np.int64)
        return ranges.tobytes()


def place(recorded: bytes, alignment: int, staggered: bool, time_limit: float) -> Placement:
    rows = np.frombuffer(recorded, np.int64).reshape(-1, 3)
    lower, upper, size = rows.T
    capacities = (np.maximum(size, 1) + alignment - 1) // alignment * alignment
    if staggered:
        padding = (_STAGGER - capacities) % _PAGE
        capacities += np.where(padding <= size * _MOST_PADDING, padding, 0)
    try:
        found = plan(
            np.stack([lower, upper, capacities], axis=1),
            capacity=int(_peak(lower, upper, capacities) * _GOOD_ENOUGH),
            time_limit=time_limit,
            alignment=alignment,
            threads=1,
        )
    except CapacityError as error:
        found = error.plan
    return Placement(rows, capacities, found)


def _peak(lower: Integers, upper: Integers, size: Integers) -> int:
    changes = np.zeros(upper.max(initial=0) + 1, np.int64)
    np.add.at(changes, lower, size)
    np.subtract.at(changes, upper, size)
    return int(changes.cumsum().max())
