"""Turns a pattern's counts into an analysis."""

import math

from mempool._sparsity.analysis import SparsityAnalysis
from mempool._sparsity.blocks import best_blocks
from mempool._sparsity.formats import FormatCosts
from mempool._sparsity.source import Source, read_source


def analyze_sparsity(array: object) -> SparsityAnalysis:
    """Measure a NumPy, CuPy or SciPy sparse array, without changing or densifying it.

    The last axis gives the columns and all others the rows. NaN is a non-zero. Duplicate
    entries are summed, and stored zeros count as zeros.

    Raises TypeError if the elements are not numbers, and ValueError for a dense array of more
    than 2**36 elements.
    """
    return measure(read_source(array))


def measure(source: Source) -> SparsityAnalysis:
    rows, columns = source.pattern.shape
    survey = source.pattern.survey()
    nnz, total = survey.nnz, rows * columns
    costs = FormatCosts((rows, columns), source.dtype, survey, source.wide_indices)
    block_shape, blocks = best_blocks(source.pattern, costs)
    empty_rows = rows - sum(survey.rows_by_nnz.values())
    rows_by_nnz = {0: empty_rows, **survey.rows_by_nnz} if empty_rows else survey.rows_by_nnz
    squares = sum(count * row_nnz**2 for row_nnz, count in rows_by_nnz.items())
    return SparsityAnalysis(
        shape=source.shape,
        dtype=str(source.dtype),
        device=source.device,
        current_format=source.format,
        current_bytes=source.nbytes,
        stored_entries=source.stored_entries,
        nnz=nnz,
        total_elements=total,
        sparsity=(total - nnz) / total if total else 0.0,
        density_per_row=nnz / total if total else 0.0,
        row_nnz_min=min(rows_by_nnz, default=0),
        row_nnz_median=(_ranked(rows_by_nnz, (rows - 1) // 2) + _ranked(rows_by_nnz, rows // 2))
        / 2,
        row_nnz_max=max(rows_by_nnz, default=0),
        row_nnz_std=math.sqrt(rows * squares - nnz**2) / rows if rows else 0.0,
        empty_rows=empty_rows,
        empty_columns=columns - survey.occupied_columns,
        clustering_coefficient=_clustering(rows, columns, nnz, survey.adjacent_pairs),
        block_shape=block_shape,
        block_count=blocks,
        block_occupancy=nnz / (blocks * math.prod(block_shape)) if blocks else 0.0,
        diagonal_count=survey.diagonals,
        lower_bandwidth=max(-survey.min_diagonal, 0),
        upper_bandwidth=max(survey.max_diagonal, 0),
        index_bytes=costs.index_bytes,
        format_bytes={
            "dense": total * source.dtype.itemsize,
            "coo": costs.coo(),
            "csr": costs.csr(),
            "csc": costs.csc(),
            "dia": costs.dia(),
            "bsr": costs.bsr(*block_shape, blocks),
        },
    )


def _ranked(rows_by_nnz: dict[int, int], rank: int) -> int:
    """Return the non-zeros in the row at `rank`, counting from the emptiest."""
    for row_nnz, count in sorted(rows_by_nnz.items()):
        rank -= count
        if rank < 0:
            return row_nnz
    return 0


def _clustering(rows: int, columns: int, nnz: int, adjacent_pairs: int) -> float:
    """Return how far neighbours of non-zeros are from chance (0) towards all non-zero (1)."""
    total = rows * columns
    if nnz < 2:
        return 0.0
    if nnz == total:
        return 1.0
    neighbours = (2 * total - rows - columns) * nnz / total
    chance = (nnz - 1) / (total - 1)
    return min(max((adjacent_pairs / neighbours - chance) / (1 - chance), 0.0), 1.0)
