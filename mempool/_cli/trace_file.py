"""Checks `mempool run --trace FILE` before the program starts, since it is written only at exit."""

import os

from mempool._files import check_destination


def checked_trace_path(path: str) -> str:
    """Return the absolute path, which holds wherever the program moves to."""
    if not path or path.startswith("-") or path.endswith(".py"):
        found = f", not {path!r}" if path else ""
        raise ValueError(f"--trace needs a file to write, such as run.json{found}")
    check_destination(path)
    return os.path.abspath(path)
