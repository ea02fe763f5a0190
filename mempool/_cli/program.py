"""From what the user named, a Python script or any other command, to what to execute."""

import os
import sys

PYTHON_SUFFIXES = (".py", ".pyc", ".pyw", ".pyz", ".zip")
EXECUTABLE_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF and Mach-O


class CommandNotFound(ValueError):
    pass


def resolve(program: list[str]) -> list[str]:
    """Return the arguments to execute. The first is a path."""
    if not program or program in (["-m"], ["-c"]):
        raise ValueError("name a script or a command, or give -m module or -c code")
    name, *arguments = program
    if name.startswith("-") or name.endswith(PYTHON_SUFFIXES):
        command = None
    elif os.path.isfile(name):
        command = _command_for_file(name)
    elif os.path.exists(name) and not _is_plain_folder(name):  # A package, or a pipe.
        command = None
    else:
        command = [_search_path(name)]
    return [*command, *arguments] if command else [sys.executable, *_python_flags(), *program]


def _is_plain_folder(name: str) -> bool:
    has_main = any(os.path.exists(f"{name}/__main__{suffix}") for suffix in PYTHON_SUFFIXES)
    return os.path.isdir(name) and not has_main


def _command_for_file(name: str) -> list[str] | None:
    """None means a Python script, as any file is unless it says otherwise."""
    with open(name, "rb") as file:
        head = file.readline(256)
    path = os.path.join("" if os.sep in name else os.curdir, name)
    if head.startswith(EXECUTABLE_MARKS):
        return [path]
    interpreter = os.fsdecode(head[2:]).strip().split(None, 1) if head.startswith(b"#!") else []
    if not interpreter:
        return ["/bin/sh", path] if name.endswith(".sh") else None
    words = " ".join(interpreter).split()
    if any(os.path.basename(word).startswith(("python", "pypy", "uv")) for word in words):
        return None
    return [path] if os.access(path, os.X_OK) else [*interpreter, path]


def _search_path(name: str) -> str:
    """After PATH comes this Python's own folder, for an environment that is not activated."""
    if os.sep not in name:
        for folder in [*os.get_exec_path(), os.path.dirname(sys.executable)]:
            path = os.path.join(folder or os.curdir, name)
            if os.path.isfile(path) and os.access(path, os.X_OK):
                return path
    raise CommandNotFound(f"{name}: no such script or command")


def _python_flags() -> list[str]:
    """Return the options in `python OPTIONS -m mempool run`, which the program should get too."""
    if sys.modules["__main__"].__package__ != "mempool":
        return []
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise ValueError("Python's -E, -I and -S keep the pool out; call mempool.install() instead")
    *flags, module = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    # The -m may be joined to the module's name, and to the options before it.
    last = (flags.pop() if module == "mempool" else module.removesuffix("mempool"))[:-1]
    return flags if last == "-" else [*flags, last]
