"""Turns an analysis into advice. Each piece ends with code that takes `x` and makes `y`."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mempool._sizes import format_size
from mempool._sparsity.analysis import SparsityAnalysis
from mempool._sparsity.formats import INT32_MAX, scipy_dtype
from mempool._sparsity.pattern import matrix_shape

# A smaller saving does not repay a change of format.
MIN_SAVING = 0.01
CLUSTERED = 0.5


class Option(NamedTuple):
    nbytes: int
    action: str
    code: str


def recommend_optimizations(analysis: SparsityAnalysis) -> list[str]:
    """Return the ways to shrink the array by at least 1%, the largest saving first.

    Each quotes its saving, and the code that gets it from an array named `x`.
    """
    if not isinstance(analysis, SparsityAnalysis):
        raise TypeError(f"expected the result of analyze_sparsity, not {type(analysis).__name__}")
    if analysis.total_elements == 0:
        return []
    now = analysis.current_bytes
    options = [*_conversions(analysis), *_prunings(analysis), *_narrowings(analysis)]
    options.sort(key=lambda option: option.nbytes)
    return [
        f"{action} to save {format_size(now - nbytes)} "
        f"({format_size(now)} down to {format_size(nbytes)}): {code}"
        for nbytes, action, code in options
        if nbytes < now and now - nbytes >= MIN_SAVING * now
    ]


def _conversions(analysis: SparsityAnalysis) -> Iterator[Option]:
    sizes = analysis.format_bytes
    place = "" if analysis.device == "cpu" else " on the host"
    setup, matrix = _scipy_input(analysis)

    def convert(name: str, description: str, arguments: str = "") -> Option:
        code = f"{setup}y = scipy.sparse.{name}_array({matrix}{arguments})"
        tidy = "Drop stored zeros and duplicates, and store" if setup else "Store"
        return Option(sizes[name], f"{tidy} it as {description}{place}", code)

    for name in ("csr", "csc", "coo"):
        yield convert(name, name.upper())
    # The structured formats are advised only for the structure that they are meant for.
    unstructured = min(sizes["csr"], sizes["csc"], sizes["coo"])
    if sizes["dia"] < unstructured:
        yield convert("dia", "DIA")
    clustered = analysis.clustering_coefficient > CLUSTERED
    if analysis.block_shape != (1, 1) and (clustered or sizes["bsr"] < unstructured):
        yield convert("bsr", "block-sparse BSR", f", blocksize={analysis.block_shape}")
    if analysis.current_format != "dense":
        yield Option(sizes["dense"], "Store it as a dense array", "y = x.toarray()")


def _scipy_input(analysis: SparsityAnalysis) -> tuple[str, str]:
    """Return statements to run first, and an expression for `x` as a matrix that SciPy takes."""
    matrix = "x" if analysis.device == "cpu" else "x.get()"
    if analysis.current_format not in ("dense", "coo"):
        # Direct conversions differ in index type and may allocate spare room.
        matrix += ".tocoo()"
    matrix += _reshape(analysis)
    dtype = np.dtype(analysis.dtype)
    if scipy_dtype(dtype) != dtype:
        matrix += f".astype('{scipy_dtype(dtype)}')"
    if analysis.current_format == "dense" or analysis.stored_entries == analysis.nnz:
        return "", matrix
    return f"y = {matrix}.copy(); y.sum_duplicates(); y.eliminate_zeros(); ", "y"


def _reshape(analysis: SparsityAnalysis) -> str:
    return "" if len(analysis.shape) == 2 else f".reshape{matrix_shape(analysis.shape)}"


def _prunings(analysis: SparsityAnalysis) -> Iterator[Option]:
    """Yield structured pruning that loses no value: dropping whole rows and columns of zeros."""
    rows, columns = matrix_shape(analysis.shape)
    kept = rows - analysis.empty_rows, columns - analysis.empty_columns
    name = analysis.current_format
    if name == "dense" and rows > 1 and columns > 1:
        yield Option(
            kept[0] * kept[1] * np.dtype(analysis.dtype).itemsize,
            f"Use structured pruning on {analysis.empty_rows:,} empty rows and "
            f"{analysis.empty_columns:,} empty columns, if you can renumber the rest,",
            f"y = x{_reshape(analysis)}; y = y[y.any(axis=1)][:, y.any(axis=0)]",
        )
    elif name in ("csr", "csc") and _parts_are_reusable(analysis):
        empty, lines, shape = {
            "csr": (analysis.empty_rows, "rows", (kept[0], columns)),
            "csc": (analysis.empty_columns, "columns", (rows, kept[1])),
        }[name]
        yield Option(
            analysis.current_bytes - empty * analysis.index_bytes,
            f"Use structured pruning on {empty:,} empty {lines}, if you can renumber the rest,",
            f"y = scipy.sparse.{name}_array((x.data, x.indices, numpy.unique(x.indptr)), "
            f"shape={shape})",
        )


def _narrowings(analysis: SparsityAnalysis) -> Iterator[Option]:
    """Yield 32-bit indices where they suffice: SciPy's arrays keep the 64 that they are given."""
    name = analysis.current_format
    if name not in ("coo", "csr", "csc") or not _parts_are_reusable(analysis):
        return
    if analysis.index_bytes == 4 or max(*analysis.shape, analysis.nnz) > INT32_MAX:
        return
    if name == "coo":
        indices = 2 * analysis.nnz
        parts = "(x.row.astype('int32'), x.col.astype('int32'))"
    else:
        indices = analysis.nnz + analysis.shape[0 if name == "csr" else 1] + 1
        parts = "x.indices.astype('int32'), x.indptr.astype('int32')"
    yield Option(
        analysis.current_bytes - 4 * indices,
        "Use 32-bit indices",
        f"y = scipy.sparse.{name}_array((x.data, {parts}), shape=x.shape)",
    )


def _parts_are_reusable(analysis: SparsityAnalysis) -> bool:
    """Return whether a new SciPy matrix can be built straight from the input's own arrays."""
    tidy = analysis.stored_entries == analysis.nnz
    return tidy and analysis.device == "cpu" and len(analysis.shape) == 2
