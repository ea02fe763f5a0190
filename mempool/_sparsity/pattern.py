"""What the analysis asks of a matrix's non-zeros, however they are held."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import NDArray


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the shape as a matrix: the last axis gives the columns, all others the rows."""
    return math.prod(shape[:-1]), shape[-1] if shape else 1


@dataclass(frozen=True)
class Survey:
    """Exact counts over a pattern. The defaults describe one without non-zeros."""

    rows_by_nnz: dict[int, int] = field(default_factory=dict)  # empty rows are left out
    occupied_columns: int = 0
    last_column: int = -1
    adjacent_pairs: int = 0  # non-zeros side by side, or one above the other
    diagonals: int = 0
    min_diagonal: int = 0  # column - row
    max_diagonal: int = 0

    @property
    def nnz(self) -> int:
        return sum(nnz * rows for nnz, rows in self.rows_by_nnz.items())


def tabulate_rows(row_nnz: NDArray[np.int64]) -> dict[int, int]:
    """Return `Survey.rows_by_nnz`, given the rows' counts."""
    values, rows = np.unique(row_nnz[row_nnz > 0], return_counts=True)
    return dict(zip(values.tolist(), rows.tolist(), strict=True))


class Pattern(Protocol):
    """The places of a matrix's non-zeros, held as lines: rows, or columns if `transposed`."""

    shape: tuple[int, int]
    transposed: bool

    def survey(self) -> Survey: ...

    def block_counter(self, lines: int) -> Callable[[int], int]:
        """Return a function from a length to the occupied blocks of `lines` lines that long.

        Merging the lines is the costly step, and is shared by all lengths.
        """
        ...

    def cell_counts(self, cell: tuple[int, int]) -> NDArray[np.int64]:
        """Return the non-zeros in each cell of a grid. The last cells may overhang."""
        ...


def empty_grid(shape: tuple[int, int], cell: tuple[int, int]) -> NDArray[np.int64]:
    return np.zeros((-(-shape[0] // cell[0]), -(-shape[1] // cell[1])), np.int64)
