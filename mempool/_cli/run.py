"""`mempool run`: becomes a fresh Python that pools its arrays.

Since the program runs in a real interpreter of its own, its tracebacks, signals and exit status
need no imitation. mempool/_boot/sitecustomize.py does the rest, there and in every child.
"""

import os
import sys

USAGE = """usage: mempool run [--stats] [--limit SIZE] [--cuda] [--trace FILE]
                   (script.py | -m module | -c code) [args...]"""
HELP = f"""{USAGE}

Run a Python program, and its child processes, with NumPy's arrays in the pool.

options:
  --stats       print the pool's statistics to standard error at exit
  --limit SIZE  cap each process's live array bytes, for example 8GiB
  --trace FILE  record which lines allocate, in the first process, for `mempool report FILE`
  --cuda        pool CuPy's arrays too; the limit then also holds for each device
"""
BOOT_FOLDER = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "_boot")


def main(argv: list[str]) -> int:
    try:
        settings, program = _parse(argv)
        flags = _interpreter_flags()
    except ValueError as error:
        print(f"{USAGE}\nmempool run: error: {error}", file=sys.stderr)
        return 2
    if not program:
        print(HELP, end="")
        return 0
    paths = [BOOT_FOLDER, os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, **settings, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
    os.execve(sys.executable, [sys.executable, *flags, *program], environment)


def _parse(argv: list[str]) -> tuple[dict[str, str], list[str]]:
    """Return our options as environment variables, and the program; no program means --help.

    By hand, because all that follows the program's name is the program's, and because importing
    argparse would take a third of the time that we may add to start-up.
    """
    settings = {}
    rest = list(argv)
    while rest and rest[0].startswith("-") and rest[0][:2] not in ("-", "-m", "-c"):
        option, has_value, value = rest.pop(0).partition("=")
        if option == "--":
            break
        if option in ("-h", "--help"):
            return {}, []
        if option == "--stats" and not has_value:
            settings["MEMPOOL_RUN_STATS"] = "1"
        elif option == "--cuda" and not has_value:
            from importlib.util import find_spec

            if find_spec("cupy") is None:
                raise ValueError("--cuda needs CuPy, which mempool's extra `cuda12` installs")
            settings["MEMPOOL_RUN_CUDA"] = "1"
        elif option == "--limit":
            from mempool._sizes import parse_size

            if not has_value and not rest:
                raise ValueError("--limit needs a size, such as 8GiB")
            limit = parse_size(value if has_value else rest.pop(0), "--limit")
            settings["MEMPOOL_RUN_LIMIT"] = str(limit)
        elif option == "--trace":
            from mempool._cli.trace_file import checked_trace_path

            path = value if has_value or not rest else rest.pop(0)
            settings["MEMPOOL_RUN_TRACE"] = checked_trace_path(path)
        else:
            raise ValueError(
                f"unknown option {option + has_value + value!r}; Python's own options go first, "
                "as in `python -u -m mempool run`"
            )
    if not rest or rest in (["-m"], ["-c"]):
        raise ValueError("name a script, or give -m module or -c code")
    return settings, rest


def _interpreter_flags() -> list[str]:
    """Return the options in `python OPTIONS -m mempool run`, which the program should get too."""
    if sys.modules["__main__"].__package__ != "mempool":
        return []
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise ValueError("Python's -E, -I and -S keep the pool out; call mempool.install() instead")
    *flags, module = sys.orig_argv[1 : len(sys.orig_argv) - len(sys.argv) + 1]
    # The -m may be joined to the module's name, and to the options before it.
    last = (flags.pop() if module == "mempool" else module.removesuffix("mempool"))[:-1]
    return flags if last == "-" else [*flags, last]
