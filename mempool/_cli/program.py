"""From what the user named, a Python script or any other command, to what to execute."""

import os
import sys

from mempool._boot._mempool_notice import is_disabled

PYTHON_SUFFIXES = (".py", ".pyc", ".pyw", ".pyz", ".zip")
EXECUTABLE_MARKS = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")  # ELF and Mach-O


class CommandNotFound(ValueError):
    pass


def resolve(program: list[str]) -> list[str]:
    """Return the arguments to execute. The first is a path."""
    if not program or program in (["-m"], ["-c"]):
        raise ValueError("name a script or a command, or give -m module or -c code")
    name, *arguments = program
    if name.startswith("-"):
        return [*_own_python(), *program]
    if os.path.isfile(name):
        return [*_command_for_file(name), *arguments]
    if name.endswith(PYTHON_SUFFIXES) or (os.path.exists(name) and not _is_plain_folder(name)):
        return [*_own_python(), *program]  # A package, a pipe, or a script that Python will miss.
    return [_search_path(name), *arguments]


def isolating_option(command: list[str]) -> str | None:
    """Return -I or -S, if the command is a Python that is given one."""
    words = iter(command[1:] if _is_python(command[0]) else ())
    for word in words:
        if not word.startswith("-") or word[:2] in ("-", "--"):
            break
        for place, letter in enumerate(word[1:], 2):
            if letter in "IS":
                return f"-{letter}"
            if letter in "cm":
                return None
            if letter in "WX":  # The rest of the word is its value, or else the next word is.
                if place == len(word):
                    next(words, None)
                break
    return None


def is_32_bit(path: str) -> bool:
    if not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(5) == b"\x7fELF\1"


def _is_python(path: str) -> bool:
    return os.path.basename(path).rstrip("dt").rstrip("0123456789.") in ("python", "pypy")


def _own_python() -> list[str]:
    return [sys.executable, *_python_flags()]


def _is_plain_folder(name: str) -> bool:
    has_main = any(os.path.exists(f"{name}/__main__{suffix}") for suffix in PYTHON_SUFFIXES)
    return os.path.isdir(name) and not has_main


def _command_for_file(name: str) -> list[str]:
    """Any file is a script for our own Python, unless it says otherwise."""
    with open(name, "rb") as file:
        head = file.readline(4096)
    path = os.path.join("" if os.sep in name else os.curdir, name)
    if head.startswith(EXECUTABLE_MARKS):
        return [path]
    # As for the kernel, all that follows the interpreter is one argument.
    line = os.fsdecode(head[2:]).strip().split(None, 1) if head.startswith(b"#!") else []
    if not line:
        return ["/bin/sh", path] if name.endswith(".sh") else [*_own_python(), name]
    words = " ".join(line).split()
    if os.path.basename(words[0]) == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    if words and _is_python(words[0]) and not set(head) & set(b"\"'\\$"):
        return [_python_for(name, words[0]), *_python_flags(), *words[1:], name]
    if name.endswith(PYTHON_SUFFIXES) and not _is_executable(line[0]):  # As from Windows.
        return [_python_for(name, line[0]), *_python_flags(), name]
    return [path] if os.access(path, os.X_OK) and b"\r" not in head else [*line, path]


def _python_for(script: str, wanted: str) -> str:
    # In a .py file that is customary, and means no particular Python.
    if wanted in ("python", "python3") and script.endswith(PYTHON_SUFFIXES):
        return sys.executable
    try:
        return wanted if os.sep in wanted and _is_executable(wanted) else _search_path(wanted)
    except CommandNotFound:
        _say(f"{script} asks for {wanted}, which does not exist, so {sys.executable} runs it")
        return sys.executable


def _search_path(name: str) -> str:
    """After PATH comes this Python's own folder, for an environment that is not activated."""
    beside = os.path.join(os.path.dirname(sys.executable), name)
    on_path = (os.path.join(folder or os.curdir, name) for folder in os.get_exec_path())
    found = next(filter(_is_executable, (*on_path, beside)), None)
    if found is None or os.sep in name:
        raise CommandNotFound(f"{name}: no such script or command")
    if _is_executable(beside) and not _is_same_command(found, beside):
        _say(f"running {found}, the first on PATH. For the one beside mempool, name {beside}")
    return found


def _is_executable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def _is_same_command(path: str, other: str) -> bool:
    """A virtual environment's Python is a link to another's, and only its folder tells."""
    if _is_python(path):
        path, other = os.path.dirname(path), os.path.dirname(other)
    return os.path.samefile(path, other)


def _say(message: str) -> None:
    if not is_disabled():
        print(f"mempool: {message}", file=sys.stderr)


def _python_flags() -> list[str]:
    """Return the options in `python OPTIONS -m mempool run`, which the program should get too."""
    if sys.modules["__main__"].__package__ != "mempool":
        return []
    *flags, module = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    # The -m may be joined to the module's name, and to the options before it.
    last = (flags.pop() if module == "mempool" else module.removesuffix("mempool"))[:-1]
    return flags if last == "-" else [*flags, last]
