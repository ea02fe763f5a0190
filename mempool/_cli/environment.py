"""The variables that put a program, and all that it starts, on the pool.

MEMPOOL_RUN_PREFIX is the switch. The files in mempool/_boot start mempool/_startup.py on seeing it.
"""

import os
import sys

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
PRELOAD = "libmempool_preload.so"
NO_PRELOAD = "that needs the Linux build of mempool"
BOOT = os.path.join("mempool", "_boot")
# AddressSanitizer otherwise refuses to start behind any other preloaded library.
ASAN_OPTION = "verify_asan_link_order=0"

Environment = dict[str, str]


def callers_environment() -> Environment:
    """Return the environment as we were given it. In the C locale, Python sets LC_CTYPE."""
    environment = dict(os.environ)
    if "LC_CTYPE" in environment and os.path.exists("/proc/self/environ"):
        del environment["LC_CTYPE"]
        with open("/proc/self/environ", "rb") as file:
            for entry in file.read().split(b"\0"):
                if entry.startswith(b"LC_CTYPE="):
                    environment["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return environment


def pool_variables(options: dict[str, str], given: Environment) -> Environment:
    """Return the variables to add. Settings from an enclosing `mempool run` stay in force."""
    folder = _listable(PACKAGE_FOLDER)
    if os.pathsep in folder:
        raise ValueError(f"PYTHONPATH cannot name {folder}: install mempool in a path with no ':'")
    variables = {
        "PYTHONPATH": os.pathsep.join([os.path.join(folder, "_boot"), *_users_python_path(given)]),
        "MEMPOOL_RUN_PREFIX": sys.prefix + os.pathsep + sys.version[:4],
    }
    reason = _why_not_preload(options, given, folder)
    if reason:
        variables["MEMPOOL_RUN_ARRAYS_ONLY"] = reason
        if PRELOAD in given.get("LD_PRELOAD", ""):
            variables["LD_PRELOAD"] = ":".join(users_preloads(given))
    else:
        variables["LD_PRELOAD"] = ":".join([os.path.join(folder, PRELOAD), *users_preloads(given)])
        variables["ASAN_OPTIONS"] = ":".join([ASAN_OPTION, *_users_asan_options(given)])
    if "--limit" in options:
        from mempool._sizes import parse_limit

        parse_limit(options["--limit"], 0)
        # A share is worked out where the program runs, which for a Dockerfile is not here.
        variables["MEMPOOL_RUN_LIMIT"] = options["--limit"]
    if "--cuda" in options:
        from importlib.util import find_spec

        if find_spec("cupy") is None:
            raise ValueError("--cuda needs CuPy, which mempool's extra `cuda12` installs")
        variables["MEMPOOL_RUN_CUDA"] = "1"
    if "--stats" in options:
        variables["MEMPOOL_RUN_STATS"] = "1"
    if "--trace" in options:  # Last, since it removes an earlier run's files.
        from mempool._trace_files import prepare

        variables["MEMPOOL_RUN_TRACE"] = prepare(options["--trace"])
        variables["MEMPOOL_RUN_ID"] = os.urandom(8).hex()
    return variables


def stock_environment(given: Environment) -> Environment:
    """Return an environment, less whatever an enclosing `mempool run` or `env` has added."""
    lists = {
        "PYTHONPATH": _users_python_path(given),
        "LD_PRELOAD": users_preloads(given),
        "ASAN_OPTIONS": _users_asan_options(given),
    }
    if (
        given.get("MEMPOOL_RUN_CHOSE_ARROW_POOL")
        and given.get("ARROW_DEFAULT_MEMORY_POOL") == "system"
    ):
        lists["ARROW_DEFAULT_MEMORY_POOL"] = []
    return {
        name: ":".join(lists[name]) if name in lists else value
        for name, value in given.items()
        if lists.get(name, True) and not name.startswith("MEMPOOL_RUN_")
    }


def _entries(given: Environment, name: str) -> list[str]:
    return given[name].split(":") if given.get(name) else []


def _users_python_path(given: Environment) -> list[str]:
    return [entry for entry in _entries(given, "PYTHONPATH") if not entry.endswith(os.sep + BOOT)]


def users_preloads(given: Environment) -> list[str]:
    entries = " ".join(_entries(given, "LD_PRELOAD")).split()
    return [entry for entry in entries if os.path.basename(entry) != PRELOAD]


def _users_asan_options(given: Environment) -> list[str]:
    return [entry for entry in _entries(given, "ASAN_OPTIONS") if entry != ASAN_OPTION]


def _why_not_preload(options: dict[str, str], given: Environment, folder: str) -> str | None:
    if "--arrays-only" in options:
        return "--arrays-only was given"
    inherited = given.get("MEMPOOL_RUN_ARRAYS_ONLY")
    if inherited:
        return inherited
    if not os.path.exists(os.path.join(folder, PRELOAD)):
        return NO_PRELOAD
    if " " in folder:
        return "LD_PRELOAD cannot name a path with a space, and no link could be made in ~/.cache"
    return None


def _listable(folder: str) -> str:
    """Colons and spaces separate entries, with no way to quote them. So link to such a folder."""
    if ":" not in folder and " " not in folder:
        return folder
    from hashlib import sha256

    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    home = os.path.join(cache, "mempool", sha256(os.fsencode(folder)).hexdigest()[:16])
    link = os.path.join(home, "mempool")
    if ":" in link or " " in link or not os.path.isabs(link):
        return folder
    try:
        os.makedirs(home, exist_ok=True)
        os.symlink(folder, link)
    except OSError:
        pass  # Most often it is there already.
    return link if os.path.realpath(link) == os.path.realpath(folder) else folder
