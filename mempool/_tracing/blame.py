"""Chooses the frame of a stack that its reader can best act on."""

import re
from enum import IntEnum
from pathlib import PurePosixPath
from typing import NamedTuple

from mempool._tracing.records import Frame, TraceData

# Packages that make arrays on their callers' behalf. Any other may be the application itself.
ARRAY_LIBRARIES = frozenset(
    """PIL cupy cupyx cv2 dask distributed h5py jax joblib keras lightgbm matplotlib numba numexpr
    onnxruntime pandas polars pyarrow scipy skimage sklearn statsmodels tensorflow torch
    torchvision xarray xgboost zarr""".split()  # noqa: SIM905
)
# All that an installed command's script does.
ENTRY_POINT = re.compile(r"\s*(sys\.exit|raise SystemExit)\(.*\)\)\s*")


class Rank(IntEnum):
    PLUMBING = 0  # the standard library, NumPy and mempool
    ARRAY_LIBRARY = 1  # also an entry point, which any library beneath it outranks by being deeper
    INSTALLED = 2
    OWN = 3


class Blame(NamedTuple):
    """A stack's innermost frame of the highest rank, and the same among the frames beneath it."""

    frame: int | None
    callee: int | None
    is_import: bool = False  # whether a library is being imported beneath the program's own code


def path_in_packages(frame: Frame) -> tuple[str, ...]:
    """Return an installed file's path from its package down, and for any other file nothing."""
    parts = PurePosixPath(frame.file).parts
    roots = [at for at, part in enumerate(parts) if part in ("site-packages", "dist-packages")]
    return parts[roots[-1] + 1 :] if roots else ()


def rank(frame: Frame) -> Rank:
    if not frame.library:
        is_entry = frame.function == "<module>" and ENTRY_POINT.fullmatch(frame.source)
        return Rank.ARRAY_LIBRARY if is_entry else Rank.OWN
    package = (*path_in_packages(frame), "")[0]
    if package in ("", "numpy", "mempool"):
        return Rank.PLUMBING
    return Rank.ARRAY_LIBRARY if package in ARRAY_LIBRARIES else Rank.INSTALLED


def blame_sites(data: TraceData) -> list[Blame]:
    ranks: dict[int | None, int] = {None: -1, **dict(enumerate(map(rank, data.frames)))}
    found: list[Blame] = []
    for site in data.sites:
        blame = Blame(None, None) if site.parent is None else found[site.parent]
        if site.frame is not None and ranks[site.frame] >= ranks[blame.frame]:
            blame = Blame(site.frame, None)
        elif site.frame is not None and ranks[site.frame] >= ranks[blame.callee]:
            blame = Blame(blame.frame, site.frame)
        is_import = site.parent is not None and found[site.parent].is_import
        if site.frame is not None:
            is_import |= data.frames[site.frame].file.startswith("<frozen importlib")
            is_import &= ranks[site.frame] != Rank.OWN
        found.append(Blame(blame.frame, blame.callee, is_import))
    return found
