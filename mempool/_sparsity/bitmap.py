"""A dense array's pattern, at one bit per element."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mempool import _nonzeros
from mempool._sparsity.pattern import Survey, empty_grid, matrix_shape, tabulate_rows

MAX_ELEMENTS = 2**36

# A tile's mask should stay in the second-level cache.
TILE_ELEMENTS = 2**19
# A tile should fill whole cache lines of the bitmap, even when memory runs the other way.
TILE_RUN = 512
# From this length, padding lines to whole words costs too little to matter.
LONG_LINE = 2048


class BitmapPattern:
    """The `Pattern` of a NumPy or CuPy array, which is read once, a tile at a time."""

    def __init__(self, array: Any) -> None:
        if array.size > MAX_ELEMENTS:
            raise ValueError(
                f"a dense array may have at most 2**36 elements, but this one has {array.size:,}: "
                "analyse a slice of it"
            )
        self.shape = rows, columns = matrix_shape(array.shape)
        self.transposed = False
        self._words = np.zeros((0, 0), np.uint64)
        if array.size == 0:
            return
        array = _merge_row_axes(array)
        if min(rows, columns) >= LONG_LINE:
            self.transposed = abs(array.strides[-2]) < abs(array.strides[-1])
        else:
            self.transposed = rows > columns
        lines, length = (columns, rows) if self.transposed else (rows, columns)
        self._words = np.zeros((lines, -(-length // 64)), np.uint64)
        self._fill(array)

    def _fill(self, array: Any) -> None:
        line_bits = self._words.shape[1] * 64
        row_bits, column_bits = (1, line_bits) if self.transposed else (line_bits, 1)
        bit_strides = [row_bits * math.prod(array.shape[i:-1]) for i in range(1, array.ndim)]
        bit_strides.append(column_bits)

        # With the axes in memory order, a tile of a gapless CuPy array is one plain copy.
        order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
        run_axis = order.index(array.ndim - 1 - self.transposed)
        array = array.transpose(order)
        bit_strides = [bit_strides[axis] for axis in order]
        on_host = isinstance(array, np.ndarray)
        extents = _tile_extents(array.shape, run_axis, TILE_RUN if on_host else 1)

        run_last = [*(axis for axis in range(array.ndim) if axis != run_axis), run_axis]
        mask_bit_strides = [bit_strides[axis] for axis in run_last]
        zero = np.zeros((), array.dtype)
        for corner in itertools.product(*map(partial(range, 0), array.shape, extents)):
            tile = array[tuple(slice(i, i + n) for i, n in zip(corner, extents, strict=True))]
            with np.errstate(invalid="ignore"):  # signalling NaNs
                mask = np.not_equal(tile if on_host else tile.get(), zero)
            first_bit = sum(i * stride for i, stride in zip(corner, bit_strides, strict=True))
            _nonzeros.deposit(self._words, first_bit, mask.transpose(run_last), mask_bit_strides)

    def survey(self) -> Survey:
        if self._words.size == 0:
            return Survey()
        line_counts, summary = _nonzeros.summarize(self._words)
        low, high = summary["min_diagonal"], summary["max_diagonal"]
        if self.transposed:
            histogram = _nonzeros.position_histogram(self._words)
            rows_by_nnz = {int(nnz): int(histogram[nnz]) for nnz in np.flatnonzero(histogram)}
            columns = np.flatnonzero(line_counts)
            occupied_columns, last_column = len(columns), int(columns.max(initial=-1))
            low, high = -high, -low
        else:
            rows_by_nnz = tabulate_rows(line_counts)
            occupied_columns, last_column = summary["occupied_positions"], summary["last_position"]
        return Survey(
            rows_by_nnz=rows_by_nnz,
            occupied_columns=occupied_columns,
            last_column=last_column,
            adjacent_pairs=summary["adjacent_pairs"],
            diagonals=summary["diagonals"],
            min_diagonal=low,
            max_diagonal=high,
        )

    def block_counter(self, lines: int) -> Callable[[int], int]:
        merged = self._words
        if lines > 1:
            merged = np.bitwise_or.reduce(merged.reshape(-1, lines, merged.shape[1]), axis=1)
        return partial(_nonzeros.count_segments, merged)

    def cell_counts(self, cell: tuple[int, int]) -> NDArray[np.int64]:
        grid = empty_grid(self.shape, cell)
        by_line = grid.T if self.transposed else grid
        cell_lines, cell_length = cell[::-1] if self.transposed else cell
        packed = self._words.view(np.uint8)
        length = self.shape[0 if self.transposed else 1]
        for start in range(0, length, TILE_ELEMENTS):
            stop = min(start + TILE_ELEMENTS, length)
            cells = np.arange(start // cell_length, (stop - 1) // cell_length + 1)
            edges = np.maximum(cells * cell_length - start, 0)
            for line, line_bytes in enumerate(packed):
                bits = np.unpackbits(line_bytes[start // 8 :], None, stop - start, "little")
                by_line[line // cell_lines, cells] += np.add.reduceat(bits, edges, dtype=np.int64)
        return grid


def _merge_row_axes(array: Any) -> Any:
    """Return a view of rank 2 or more, with as few row axes as the strides allow."""
    lengths: list[int] = []
    outer_stride = None
    for length, stride in zip(array.shape[:-1], array.strides[:-1], strict=True):
        if length == 1:
            continue
        if outer_stride == length * stride:
            lengths[-1] *= length
        else:
            lengths.append(length)
        outer_stride = stride
    return array.reshape(*(lengths or [1]), matrix_shape(array.shape)[1])


def _tile_extents(shape: tuple[int, ...], run_axis: int, min_run: int) -> list[int]:
    """Return a tile's shape: at least `min_run` along one axis, then grown from the last axis."""
    extents = [1] * len(shape)
    extents[run_axis] = min(shape[run_axis], min_run)
    for axis in reversed(range(len(shape))):
        room = TILE_ELEMENTS * extents[axis] // math.prod(extents)
        extents[axis] = max(extents[axis], min(shape[axis], room))
    return extents
