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
        on_host = isinstance(array, np.ndarray)
        line_axes = range(array.ndim - 1) if self.transposed else [array.ndim - 1]
        array = array.transpose(order)
        bit_strides = [bit_strides[axis] for axis in order]
        run = _run_extents(array.shape, [order.index(axis) for axis in line_axes], on_host)
        extents = _tile_extents(array.shape, run)

        run_axes = list(run)
        other_axes = [axis for axis in range(array.ndim) if axis not in run]
        mask_bit_strides = [*(bit_strides[axis] for axis in other_axes), 1]
        zero = np.zeros((), array.dtype)
        for corner in itertools.product(*map(partial(range, 0), array.shape, extents)):
            tile = array[tuple(slice(i, i + n) for i, n in zip(corner, extents, strict=True))]
            with np.errstate(invalid="ignore"):  # signalling NaNs
                mask = np.not_equal(tile if on_host else tile.get(), zero)
            first_bit = sum(i * stride for i, stride in zip(corner, bit_strides, strict=True))
            runs = _join_run_axes(mask, other_axes, run_axes)
            _nonzeros.deposit(self._words, first_bit, runs, mask_bit_strides)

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


def _run_extents(shape: tuple[int, ...], line_axes: list[int], on_host: bool) -> dict[int, int]:
    """Return the axes that make a tile's runs of adjacent bits, with their least extents.

    They are the last of the axes along a line, and all but the first are taken whole.
    """
    run: dict[int, int] = {}
    wanted = TILE_RUN if on_host else 1
    for axis in reversed(line_axes):
        run = {axis: min(shape[axis], wanted), **run}
        wanted //= shape[axis]
        # Joining another axis costs a copy, which pays only until a run fills a word.
        if math.prod(run.values()) >= 64 or wanted <= 1 or axis == len(shape) - 1:
            break
    return run


def _tile_extents(shape: tuple[int, ...], run: dict[int, int]) -> list[int]:
    """Return a tile's shape: a run, grown along the axes that are closest in memory."""
    extents = [run.get(axis, 1) for axis in range(len(shape))]
    for axis in reversed(range(len(shape))):
        room = TILE_ELEMENTS * extents[axis] // math.prod(extents)
        extents[axis] = max(extents[axis], min(shape[axis], room))
    return extents


def _join_run_axes(
    mask: NDArray[np.bool_], other_axes: list[int], run_axes: list[int]
) -> NDArray[np.bool_]:
    """Return the mask with one last axis for its runs. Any copy follows the order of memory."""
    others = [mask.shape[axis] for axis in other_axes]
    if run_axes[0] != mask.ndim - 1 or len(run_axes) == 1:
        return np.moveaxis(mask.transpose(run_axes + other_axes).reshape(-1, *others), 0, -1)
    # In a single copy, NumPy's inner loop would cover only the short last axis.
    view = mask.transpose(other_axes + run_axes)
    joined = np.empty(view.shape, np.bool_)
    for index in np.ndindex(view.shape[len(others) + 1 :]):
        joined[(..., *index)] = view[(..., *index)]
    return joined.reshape(*others, -1)
