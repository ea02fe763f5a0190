"""Turns a drawing function into a picture file's bytes. Importing this needs matplotlib."""

import io
from collections.abc import Callable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure


def picture_format(path: Path) -> str:
    """Return the format that the path's suffix names."""
    formats = FigureCanvasBase.get_supported_filetypes().keys() - {"pgf"}  # That one runs TeX.
    suffix = path.suffix[1:].lower()
    if suffix not in formats:
        raise ValueError(
            f"cannot plot to {path}: its name must end in one of: {', '.join(sorted(formats))}"
        )
    return suffix


def render(path: Path, draw: Callable[[], Figure]) -> bytes:
    """Return the contents for `path`, without writing them."""
    picture = io.BytesIO()
    # Titles and labels are the user's names, which TeX must not interpret.
    with rc_context({"text.usetex": False, "svg.fonttype": "none"}):
        draw().savefig(picture, format=picture_format(path))
    return picture.getvalue()
