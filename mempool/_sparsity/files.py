"""Reads arrays from .npy, .npz and Matrix Market files. Nothing is ever unpickled."""

import io
import math
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from mempool._files import wrong_kind
from mempool._sparsity.matrix_market import load_matrix_market
from mempool._sparsity.scipy_archive import SCIPY_KEYS, load_sparse
from mempool._sparsity.source import check_dtype

# Above NumPy's own limit, which it applies only after reading as much as the file claims.
_MAX_HEADER_BYTES = 2**16


def list_arrays(path: Path) -> dict[str, Callable[[], Any]]:
    """Return a loader for each array, so that only one need be in memory at a time.

    Only the members of a NumPy archive have names. Any other file's array is named "".
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return {"": partial(_map_array, path)}
    if suffix != ".npz":
        return {"": partial(load_matrix_market, path)}
    with path.open("rb") as file:
        head = file.read(64)
        if not head.startswith(b"PK"):
            raise wrong_kind("a .npz archive", head)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    except zipfile.BadZipFile as error:
        raise ValueError(f"the archive is cut short or damaged: {error}") from None
    loaders: dict[str, Callable[[], Any]] = {
        name.removesuffix(".npy"): partial(_load_member, path, name) for name in members
    }
    return {"": partial(load_sparse, loaders)} if SCIPY_KEYS.issubset(loaders) else loaders


def _map_array(path: Path) -> Any:
    with path.open("rb") as file:
        check_dtype(_check_header(file, path.stat().st_size, "the file"))
    return np.load(path, mmap_mode="r")


def _load_member(path: Path, name: str) -> Any:
    with zipfile.ZipFile(path) as archive, archive.open(name) as file:
        _check_header(file, archive.getinfo(name).file_size, name)
        file.seek(0)
        return npy.read_array(file, allow_pickle=False)


def _check_header(file: IO[bytes], file_bytes: int, name: str) -> np.dtype[Any]:
    """Return the type of a .npy file's elements, if it holds all that its header declares."""
    head = io.BytesIO(file.read(_MAX_HEADER_BYTES))
    if not head.getvalue().startswith(npy.MAGIC_PREFIX):
        raise wrong_kind("a .npy array", head.getvalue())
    read = npy.read_array_header_1_0 if npy.read_magic(head) < (2, 0) else npy.read_array_header_2_0
    try:
        shape, _, dtype = read(head)
    except (SyntaxError, TokenError, TypeError, ValueError) as error:
        raise ValueError(f"the header of {name} is damaged: {error}") from None
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise ValueError(f"no array has the shape {shape} that {name} declares")
    needed, held = math.prod(shape) * dtype.itemsize, file_bytes - head.tell()
    if held < needed and not dtype.hasobject:
        raise EOFError(
            f"{name} is cut short: {shape} of {dtype} takes {needed:,} bytes, but it holds {held:,}"
        )
    return dtype
