"""The names of a traced run's files. The launcher uses this, so it imports little.

For `--trace run.json`, the first Python writes run.json, and each other one run.worker-PID.json.
For `--trace run.html` the traces are named run.trace.json and so on, and the page is made of them.
"""

import contextlib
import os
import re

from mempool._files import FilePath, check_destination, is_stream, write_text

MOST_WORKER_FILES = 256


def is_page(destination: str) -> bool:
    return destination.lower().endswith((".html", ".htm"))


def trace_path(destination: str) -> str:
    return os.path.splitext(destination)[0] + ".trace.json" if is_page(destination) else destination


def prepare(destination: str) -> str:
    """Clear the destination, so that no earlier run can pass for this one. Return its full path."""
    if destination.startswith("-") or _is_program(destination):
        raise ValueError(f"--trace needs a file to write, such as run.json, not {destination!r}")
    if destination.startswith(("/dev/", "/proc/")) and os.path.isfile(destination):
        destination = os.path.realpath(destination)  # A descriptor would keep to the replaced file.
    path = trace_path(destination)
    for each in destination, path:
        check_destination(each)
    if is_page(destination):
        from mempool._extras import needs_extra

        with needs_extra("report"):
            __import__("plotly")
    if not is_stream(path):
        if is_page(destination) and os.path.isfile(destination):
            os.unlink(os.path.realpath(destination))
        write_text(path, "")
        for worker in worker_files(path):
            os.unlink(worker)
    return os.path.abspath(destination)


def _is_program(path: str) -> bool:
    """It comes where the trace's name should, if that was forgotten."""
    if path.endswith((".py", ".sh", ".ipynb")):
        return True
    if not os.path.isfile(path) or path.lower().endswith(".json") or is_page(path):
        return False  # Some file systems call every file executable.
    with open(path, "rb") as file:
        return os.access(path, os.X_OK) or file.read(2) == b"#!"


def claim(path: str) -> bool:
    """Whether this process is the first to come for the file, which stays its own."""
    mark = os.urandom(8).hex().encode()
    with open(path, "ab+", buffering=0) as file:
        if os.fstat(file.fileno()).st_size:
            return False
        file.write(mark)  # Appending is atomic, so only one of several comes first.
        file.seek(0)
        return file.read(len(mark)) == mark


def new_worker_file(path: str) -> str:
    """Name this process's file. A service that replaces its workers keeps only the latest."""
    ended = [name for name, pid in worker_files(path).items() if not is_running(pid)]
    with contextlib.suppress(FileNotFoundError):  # Another worker is doing the same.
        for name in sorted(ended, key=os.path.getmtime)[:-MOST_WORKER_FILES]:
            os.unlink(name)
    stem, suffix = os.path.splitext(path)
    name, turn = f"{stem}.worker-{os.getpid()}{suffix}", 1
    while os.path.exists(name):  # After exec, a process has the same number.
        turn += 1
        name = f"{stem}.worker-{os.getpid()}-{turn}{suffix}"
    return name


def worker_files(path: FilePath) -> dict[str, int]:
    """Return the workers' files that lie beside a trace, each with its process's number."""
    folder, name = os.path.split(path)
    stem, suffix = map(re.escape, os.path.splitext(name))
    pattern = re.compile(rf"{stem}\.worker-([0-9]{{1,9}})(-[0-9]+)?{suffix}")
    try:
        matches = filter(None, map(pattern.fullmatch, sorted(os.listdir(folder or os.curdir))))
    except PermissionError:
        return {}
    return {os.path.join(folder, match[0]): int(match[1]) for match in matches}


def remove_drafts(path: str) -> None:
    """Remove what C was writing for this process, or for a worker that has ended, when it died."""
    ended = [name for name, pid in worker_files(path).items() if not is_running(pid)]
    for name in path, *ended:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.realpath(name) + ".part")


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
