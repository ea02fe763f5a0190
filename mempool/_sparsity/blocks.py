"""Finds the block shape at which BSR is smallest."""

from collections.abc import Callable

import numpy as np

from mempool._sparsity.formats import FormatCosts
from mempool._sparsity.pattern import Pattern

MAX_BLOCK_SIDE = 1024


def best_blocks(pattern: Pattern, costs: FormatCosts) -> tuple[tuple[int, int], int]:
    """Return the best block shape among those that divide the matrix, and its occupied blocks."""
    if costs.nnz == 0:
        return (_sides(pattern.shape[0])[-1], 1), 0
    return _Search(pattern, costs).run()


def _sides(length: int) -> list[int]:
    return [side for side in range(1, min(length, MAX_BLOCK_SIDE) + 1) if length % side == 0] or [1]


class _Search:
    """Branch and bound over blocks of (lines, length), in the pattern's own orientation.

    Blocks cover at least the elements covered by the smaller blocks that tile them. So each
    count bounds the size at all multiples of its shape, and most shapes need no counting.
    """

    def __init__(self, pattern: Pattern, costs: FormatCosts) -> None:
        self._pattern, self._costs = pattern, costs
        self._line_sides, self._length_sides = map(_sides, self._orient(*pattern.shape))
        self._lines, self._lengths = np.array(self._line_sides), np.array(self._length_sides)
        self._min_covered = np.full((len(self._lines), len(self._lengths)), costs.nnz, np.int64)
        self._counted = {(0, 0)}
        self._counter: tuple[int, Callable[[int], int]] | None = None
        self._best = (costs.csr(), (1, 1), costs.nnz)

    def run(self) -> tuple[tuple[int, int], int]:
        # The largest shape and the squares go first: they tend to be good, which prunes the rest.
        last = len(self._lines) - 1, len(self._lengths) - 1
        self._consider(*last)
        for i, side in enumerate(self._line_sides):
            if side in self._length_sides:
                self._consider(i, self._length_sides.index(side))
        for i, j in np.ndindex(self._min_covered.shape):
            self._consider(i, j)
        return self._best[1:]

    def _orient(self, first: int, second: int) -> tuple[int, int]:
        return (second, first) if self._pattern.transposed else (first, second)

    def _consider(self, i: int, j: int) -> None:
        lines, length = self._line_sides[i], self._length_sides[j]
        shape, area = self._orient(lines, length), lines * length
        fewest = -(-int(self._min_covered[i, j]) // area)
        # Ties go to the lower shape, so that the answer does not depend on the order of search.
        if (i, j) in self._counted or (self._costs.bsr(*shape, fewest), shape) > self._best[:2]:
            return
        if fewest * area == self._pattern.shape[0] * self._pattern.shape[1]:
            blocks = fewest
        else:
            blocks = self._count(lines, length)
        self._counted.add((i, j))
        self._best = min(self._best, (self._costs.bsr(*shape, blocks), shape, blocks))
        multiples = np.ix_(self._lines % lines == 0, self._lengths % length == 0)
        self._min_covered[multiples] = np.maximum(self._min_covered[multiples], blocks * area)

    def _count(self, lines: int, length: int) -> int:
        if self._counter is None or self._counter[0] != lines:
            self._counter = None  # frees the last merged copy before making the next
            self._counter = lines, self._pattern.block_counter(lines)
        return self._counter[1](length)
