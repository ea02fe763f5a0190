"""Checks `mempool run --trace FILE` before the program starts, since it is written only at exit."""

import os


def checked_trace_path(path: str) -> str:
    """Return the absolute path, which holds wherever the program moves to."""
    if not path or path.startswith("-") or path.endswith(".py"):
        found = f", not {path!r}" if path else ""
        raise ValueError(f"--trace needs a file to write, such as run.json{found}")
    folder = os.path.dirname(os.path.realpath(path))
    is_pipe = os.path.exists(path) and not os.path.isfile(path)
    if os.path.isdir(path) or path.endswith(os.sep):
        problem = "it is a folder"
    elif not is_pipe and not os.path.isdir(folder):
        problem = "its folder does not exist"
    elif not os.access(path if is_pipe else folder, os.W_OK):
        problem = "permission denied"
    else:
        return os.path.abspath(path)
    raise ValueError(f"cannot write the trace to {path}: {problem}")
