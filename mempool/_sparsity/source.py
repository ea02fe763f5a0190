"""Recognises the kinds of array that can be analysed."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from mempool._sparsity.bitmap import BitmapPattern
from mempool._sparsity.coordinates import CoordinatePattern
from mempool._sparsity.pattern import Pattern


@dataclass(frozen=True)
class Source:
    """An array's pattern, and how the array is stored now."""

    pattern: Pattern
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: str
    format: str
    nbytes: int
    stored_entries: int
    wide_indices: bool = False  # SciPy keeps 64-bit indices through conversions


def read_source(array: Any) -> Source:
    # An array's own library is already imported, so none is imported here.
    cupy, cupy_sparse, sparse = map(sys.modules.get, ("cupy", "cupyx.scipy.sparse", "scipy.sparse"))
    if sparse and sparse.issparse(array):
        return _sparse_source(array, "cpu")
    if cupy_sparse and cupy_sparse.issparse(array):
        return _sparse_source(array.get(), f"cuda:{array.data.device.id}")
    if cupy and isinstance(array, cupy.ndarray):
        with array.device:
            return _dense_source(array, f"cuda:{array.device.id}")
    if isinstance(array, np.ma.MaskedArray):
        raise TypeError("cannot tell whether masked elements are zeros: pass array.filled(0)")
    host_array = np.asarray(array)
    if host_array.ndim == 0 and host_array.dtype.kind in "OSU":
        raise TypeError(f"expected a NumPy, CuPy or SciPy array, not {type(array).__name__}")
    return _dense_source(host_array, "cpu")


def check_dtype(dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "biufc":
        raise TypeError(f"only numbers and booleans can be analysed, not dtype {dtype}")


def _dense_source(array: Any, device: str) -> Source:
    check_dtype(array.dtype)
    # Broadcast and sliding-window views hold far less than their nbytes.
    axes = [(n, abs(stride)) for n, stride in zip(array.shape, array.strides, strict=True)]
    span = array.itemsize + sum((n - 1) * stride for n, stride in axes)
    distinct = array.nbytes
    for length, stride in axes:
        if stride == 0 and length:
            distinct //= length
    return Source(
        pattern=BitmapPattern(array),
        shape=array.shape,
        dtype=array.dtype,
        device=device,
        format="dense",
        nbytes=min(distinct, span) if array.size else 0,
        stored_entries=array.size,
    )


def _sparse_source(array: Any, device: str) -> Source:
    coo = _diagonals_to_coo(array) if array.format == "dia" else array.tocoo(copy=False)
    return Source(
        pattern=CoordinatePattern(coo),
        shape=tuple(map(int, array.shape)),
        dtype=array.dtype,
        device=device,
        format=array.format,
        nbytes=_sparse_nbytes(array),
        stored_entries=int(array.nnz),
        wide_indices=coo.coords[0].itemsize == 8,
    )


def _diagonals_to_coo(array: Any) -> Any:
    """SciPy's own conversion takes memory for every row, however few entries there are."""
    values = array.data[:, : array.shape[1]]
    diagonals, columns = np.nonzero(values)
    rows = columns - array.offsets[diagonals]
    inside = (rows >= 0) & (rows < array.shape[0])
    index = np.int32 if max(array.shape) < 2**31 else np.int64
    coords = rows[inside].astype(index), columns[inside].astype(index)
    entries = values[diagonals[inside], columns[inside]]
    return sys.modules["scipy.sparse"].coo_array((entries, coords), shape=array.shape)


def _sparse_nbytes(array: Any) -> int:
    # LIL and DOK hold Python objects, which may be shared. Counting only their containers
    # means that a saving is never overstated.
    if array.format == "lil":
        lists = sum(map(sys.getsizeof, array.rows)) + sum(map(sys.getsizeof, array.data))
        return int(array.rows.nbytes + array.data.nbytes + lists)
    if array.format == "dok":
        return sys.getsizeof(dict.fromkeys(array.keys())) + sum(map(sys.getsizeof, array.keys()))
    if array.format == "coo":
        indices = array.coords
    elif array.format == "dia":
        indices = (array.offsets,)
    else:
        indices = (array.indices, array.indptr)
    return sum(part.nbytes for part in (array.data, *indices))
