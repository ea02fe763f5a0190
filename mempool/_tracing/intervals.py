"""Time covered by intervals that may overlap."""

from collections.abc import Iterable


def union_length(intervals: Iterable[tuple[int, int]]) -> int:
    total, reached = 0, None
    for start, end in sorted(intervals):
        uncovered_from = start if reached is None else max(start, reached)
        if end > uncovered_from:
            total += end - uncovered_from
            reached = end
    return total
