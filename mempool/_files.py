"""Writes files whole or not at all, and words the refusal of a wrong one.

Imports little, since `mempool run` uses it.
"""

import os
import stat

FilePath = str | os.PathLike[str]

_SIGNATURES = {
    b"PK\3\4": "a zip archive, as .npz, .pt, .pt2 and .xlsx files are",
    b"\x93NUMPY": "a .npy array",
    b"version https://git-lfs": "a Git LFS pointer: run `git lfs pull`",
}


def wrong_kind(expected: str, head: bytes) -> ValueError:
    """The error for a file whose first bytes show that it is something else."""
    known = (f"it is {kind}" for start, kind in _SIGNATURES.items() if head.startswith(start))
    found = next(known, f"it starts with {repr(head[:24])[1:]}" if head else "it is empty")
    return ValueError(f"not {expected}: {found}")


def check_destination(path: FilePath) -> None:
    """Raise ValueError for a file that cannot be written, before the work that would fill it."""
    folder = os.path.dirname(os.path.realpath(path))
    needed = [path] if os.path.exists(path) else []
    if not is_stream(path):
        needed.append(folder)
    if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
        problem = "it is a folder"
    elif folder in needed and not os.path.isdir(folder):
        problem = "its folder does not exist"
    elif not all(os.access(each, os.W_OK) for each in needed):
        problem = "permission denied"
    else:
        return
    raise ValueError(f"cannot write {os.fspath(path)}: {problem}")


def write_text(path: FilePath, text: str) -> None:
    write_files({path: text.encode()})


def write_files(contents: dict[FilePath, bytes]) -> None:
    """Replace the files only once all are written in full, keeping their links and permissions."""
    drafts: dict[FilePath, str] = {}
    try:
        for path, data in contents.items():
            if not is_stream(path):
                folder = os.path.dirname(os.path.realpath(path))
                drafts[path] = os.path.join(folder, f".mempool-{os.urandom(8).hex()}")
            with open(drafts.get(path, path), "wb") as file:
                if os.path.isfile(path):
                    os.fchmod(file.fileno(), stat.S_IMODE(os.stat(path).st_mode))
                file.write(data)
        for path, draft in drafts.items():
            os.replace(draft, os.path.realpath(path))
    except OSError as error:  # Name the caller's file, not its draft.
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        for draft in filter(os.path.exists, drafts.values()):
            os.unlink(draft)


def is_stream(path: FilePath) -> bool:
    """A pipe or a device cannot be replaced, so it is written directly."""
    return os.path.exists(path) and not os.path.isfile(path)
