"""Rebuilds what `scipy.sparse.save_npz` stored.

SciPy's own loader rounds and wraps indices, and its C code, even that of `check_format`, trusts
them. So the parts are checked against each other before it sees them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mempool._extras import needs_extra
from mempool._sparsity.source import check_dtype

SCIPY_KEYS = {"format", "shape", "data"}

Parts = Mapping[str, Callable[[], NDArray[Any]]]

_DATA_RANKS = {"csr": 1, "csc": 1, "bsr": 3, "dia": 2, "coo": 1}


def load_sparse(parts: Parts) -> Any:
    with needs_extra("sparsity"):
        import scipy.sparse

    stored = parts["format"]().tolist()
    name = stored.decode("latin-1") if isinstance(stored, bytes) else str(stored)
    if name not in _DATA_RANKS:
        raise ValueError(f"'format' is {name[:40]!r}, not one of {', '.join(_DATA_RANKS)}")
    lengths = _integers(parts, "shape")
    _check_range("shape", lengths, 0, 2**63)
    if len(lengths) not in {"coo": range(1, 65), "csr": (1, 2)}.get(name, (2,)):
        raise ValueError(f"a {name} array cannot have {len(lengths)} axes, as 'shape' says")
    shape = tuple(lengths.tolist())
    data = parts["data"]()
    check_dtype(data.dtype)
    if data.ndim != _DATA_RANKS[name]:
        raise ValueError(f"'data' has {data.ndim} axes, but {name} needs {_DATA_RANKS[name]}")
    data = data.astype(data.dtype.newbyteorder("="), copy=False)

    if name == "coo":
        indices = _coordinates(parts, shape, len(data))
    elif name == "dia":
        indices = _diagonals(parts, shape, len(data))
    else:
        indices = _compressed(parts, name, shape, data)
    # Matrices narrow their indices and arrays do not, which shows in the bytes reported.
    is_array = len(shape) != 2 or ("_is_array" in parts and parts["_is_array"]().any())
    build = getattr(scipy.sparse, f"{name}_{'array' if is_array else 'matrix'}")
    return build((data, *indices), shape=shape)


def _coordinates(parts: Parts, shape: tuple[int, ...], count: int) -> tuple[Any, ...]:
    if "coords" in parts:
        coords = _integers(parts, "coords", rank=2)
        _check_length("coords", coords, len(shape), "one for each axis")
        axes = {f"coords[{axis}]": row for axis, row in enumerate(coords)}
    elif len(shape) == 2:
        axes = {name: _integers(parts, name) for name in ("row", "col")}
    else:
        raise ValueError(f"'coords' is missing, which a coo array of shape {shape} needs")
    for (name, indices), length in zip(axes.items(), shape, strict=True):
        _check_length(name, indices, count, "as many as 'data'")
        _check_range(name, indices, 0, length)
    return (tuple(axes.values()),)


def _diagonals(parts: Parts, shape: tuple[int, ...], count: int) -> tuple[Any, ...]:
    offsets = _integers(parts, "offsets")
    _check_length("offsets", offsets, count, "one for each row of 'data'")
    # A diagonal may miss the matrix, as long as SciPy's index type holds its offset.
    reach = max(2**31, *shape)
    _check_range("offsets", offsets, 1 - reach, reach)
    return (offsets,)


def _compressed(
    parts: Parts, name: str, shape: tuple[int, ...], data: NDArray[Any]
) -> tuple[Any, ...]:
    major, minor = shape[::-1] if name == "csc" else (1, *shape)[-2:]
    if name == "bsr":
        height, width = data.shape[1:]
        if not height or not width or major % height or minor % width:
            raise ValueError(f"blocks of {height}x{width} do not tile a matrix of shape {shape}")
        major, minor = major // height, minor // width
    indices, indptr = _integers(parts, "indices"), _integers(parts, "indptr")
    _check_length("indices", indices, len(data), "as many as 'data'")
    _check_length("indptr", indptr, major + 1, f"for the shape {shape}")
    _check_range("indptr", indptr, 0, len(data) + 1)
    if indptr[0] != 0 or (indptr[1:] < indptr[:-1]).any():
        raise ValueError("'indptr' must start at 0 and never fall")
    _check_range("indices", indices[: indptr[-1]], 0, minor)
    return indices, indptr


def _integers(parts: Parts, name: str, rank: int = 1) -> NDArray[Any]:
    if name not in parts:
        raise ValueError(f"{name!r} is missing, which this sparse format needs")
    array = parts[name]()
    if array.ndim != rank or (array.size and array.dtype.kind not in "iu"):
        raise ValueError(f"{name!r} must be {rank}-D integers, not {array.shape} of {array.dtype}")
    return array if array.dtype.kind in "iu" else array.astype(np.int32)


def _check_length(name: str, array: NDArray[Any], length: int, reason: str) -> None:
    if len(array) != length:
        raise ValueError(f"{name!r} has {len(array):,} entries, but needs {length:,}, {reason}")


def _check_range(name: str, array: NDArray[Any], lower: int, upper: int) -> None:
    for value in (int(array.min()), int(array.max())) if array.size else ():
        if not lower <= value < upper:
            raise ValueError(f"{name!r} holds {value}, but must be < {upper} and >= {lower}")
