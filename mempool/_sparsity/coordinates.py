"""A SciPy sparse array's pattern. Nothing here is as long as a side of the matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mempool._sparsity.pattern import Survey, empty_grid, matrix_shape, tabulate_rows

Indices = NDArray[np.int64]

MAX_INDEX = 2**63 - 1


class CoordinatePattern:
    """The `Pattern` of a COO array: distinct (row, column) pairs, sorted by row, then column."""

    transposed = False

    def __init__(self, coo: Any) -> None:
        self.shape = matrix_shape(tuple(map(int, coo.shape)))
        if self.shape[0] > MAX_INDEX:
            raise ValueError(
                f"a sparse array may have at most 2**63 - 1 rows, but shape {coo.shape} "
                f"has {self.shape[0]:,}"
            )
        columns = coo.coords[-1].astype(np.int64)
        rows = np.zeros_like(columns)
        for length, indices in zip(coo.shape[:-1], coo.coords[:-1], strict=True):
            rows *= length
            rows += indices

        values = coo.data
        same_row = rows[1:] == rows[:-1]
        if not np.where(same_row, columns[1:] > columns[:-1], rows[1:] > rows[:-1]).all():
            rows, columns, values = self._sum_duplicates(rows, columns, values)
        with np.errstate(invalid="ignore"):
            nonzero = values != 0
        self._rows, self._columns = rows[nonzero], columns[nonzero]

    def _sum_duplicates(
        self, rows: Indices, columns: Indices, values: NDArray[Any]
    ) -> tuple[Indices, Indices, NDArray[Any]]:
        # Stable, and in the array's own type, so that sums round and wrap as SciPy's do.
        if self.shape[0] * self.shape[1] <= MAX_INDEX:
            order = np.argsort(rows * self.shape[1] + columns, kind="stable")
        else:
            order = np.lexsort((columns, rows))
        rows, columns = rows[order], columns[order]
        starts = np.flatnonzero(_starts_run(rows) | _starts_run(columns))
        with np.errstate(all="ignore"):
            sums = np.add.reduceat(values[order], starts, dtype=values.dtype)
        return rows[starts], columns[starts], sums

    def survey(self) -> Survey:
        rows, columns = self._rows, self._columns
        if len(rows) == 0:
            return Survey()
        row_nnz = np.diff(np.flatnonzero(_starts_run(rows)), append=len(rows))
        diagonals = np.sort(columns - rows)
        sorted_columns, rows_by_column = _sort_pairs(columns, rows, self.shape[0])
        return Survey(
            rows_by_nnz=tabulate_rows(row_nnz),
            occupied_columns=int(np.count_nonzero(_starts_run(sorted_columns))),
            last_column=int(sorted_columns[-1]),
            adjacent_pairs=_count_adjacent(rows, columns)
            + _count_adjacent(sorted_columns, rows_by_column),
            diagonals=int(np.count_nonzero(_starts_run(diagonals))),
            min_diagonal=int(diagonals[0]),
            max_diagonal=int(diagonals[-1]),
        )

    def block_counter(self, lines: int) -> Callable[[int], int]:
        rows, columns = self._rows, self._columns
        if lines > 1:
            rows, columns = _sort_pairs(rows // lines, columns, self.shape[1])
        starts_row = _starts_run(rows)
        return lambda length: int(np.count_nonzero(starts_row | _starts_run(columns // length)))

    def cell_counts(self, cell: tuple[int, int]) -> NDArray[np.int64]:
        grid = empty_grid(self.shape, cell)
        np.add.at(grid, (self._rows // cell[0], self._columns // cell[1]), 1)
        return grid


def _starts_run(values: Indices) -> NDArray[np.bool_]:
    starts = np.ones(len(values), np.bool_)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return starts


def _count_adjacent(major: Indices, minor: Indices) -> int:
    return int(np.count_nonzero((major[1:] == major[:-1]) & (np.diff(minor) == 1)))


def _sort_pairs(major: Indices, minor: Indices, minor_bound: int) -> tuple[Indices, Indices]:
    """Sort pairs, as single integers where they fit, which is many times faster."""
    shift = minor_bound.bit_length()
    if int(major.max(initial=0)).bit_length() + shift > 63:
        order = np.lexsort((minor, major))
        return major[order], minor[order]
    keys = major << shift
    keys |= minor
    keys.sort()
    return keys >> shift, keys & ((1 << shift) - 1)
