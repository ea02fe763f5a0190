"""Reads arrays from .npy, .npz and Matrix Market files. Nothing is ever unpickled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mempool._extras import needs_extra
from mempool._sparsity.matrix_market import load_matrix_market

SCIPY_KEYS = {"format", "shape", "data"}


def list_arrays(path: Path) -> dict[str, Callable[[], Any]]:
    """Return a loader for each array, so that only one need be in memory at a time.

    Only the members of a NumPy archive have names. Any other file's array is named "".
    """
    suffix = path.suffix.lower()
    if suffix == ".npy":
        return {"": partial(np.lib.format.open_memmap, path, mode="r")}
    if suffix != ".npz":
        return {"": partial(load_matrix_market, path)}
    with _open_archive(path) as archive:
        names = archive.files
    if SCIPY_KEYS.issubset(names):
        return {"": partial(_load_scipy, path)}
    return {name: partial(_load_member, path, name) for name in names}


@contextmanager
def _open_archive(path: Path) -> Iterator[Any]:
    # np.load would take any file that it does not recognise for a pickle, and say so.
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        yield archive


def _load_member(path: Path, name: str) -> Any:
    with _open_archive(path) as archive:
        return archive[name]


def _load_scipy(path: Path) -> Any:
    with needs_extra("sparsity"):
        import scipy.sparse

    array = scipy.sparse.load_npz(path)
    if array.format in ("csr", "csc", "bsr"):
        # Loading trusts the indices, and converting with damaged ones would corrupt memory.
        array.check_format(full_check=True)
    return array
