"""Names a Python that is not pooled, once in a run.

Any version of Python may read it, so it keeps to the oldest syntax.
"""

import os

REMEMBERED = 200


def is_disabled():
    # type: () -> bool
    return os.environ.get("MEMPOOL_DISABLE", "") not in ("", "0")


def name_unpooled(python, cause_and_cure):
    # type: (str, str) -> None
    line = "mempool: " + python + " is not pooled: " + cause_and_cure + "\n"
    named = os.environ.get("MEMPOOL_RUN_NAMED", "").split(os.pathsep)
    if python in named:
        return
    # This is for its children, and for the preloaded library.
    os.environ["MEMPOOL_RUN_NAMED"] = os.pathsep.join(filter(None, named + [python]))  # noqa: RUF005
    if not answer_roll(line) and not was_named_by_sibling(python):
        write(2, line)


def answer_roll(line):
    # type: (str) -> bool
    """Tell `mempool compare`, if it is listening. An empty line stands for a pooled Python."""
    try:
        file = os.open(os.environ["MEMPOOL_RUN_ROLL"], os.O_WRONLY | os.O_APPEND)
    except (KeyError, OSError):
        return False
    write(file, line)
    os.close(file)
    return True


def write(file, line):
    # type: (int, str) -> None
    try:  # noqa: SIM105
        os.write(file, line if isinstance(line, bytes) else os.fsencode(line))  # Python 2
    except OSError:
        pass


def was_named_by_sibling(python):
    # type: (str) -> bool
    """A script may start it a thousand times. But a notice that was redirected does not count."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(cache, "mempool")
    if not os.path.isabs(folder):
        return False
    try:
        import fcntl

        errors = os.fstat(2)
        run = os.environ.get("MEMPOOL_RUN_ID") or os.getsid(0)
        entry = repr((run, errors.st_dev, errors.st_ino, python)) + "\n"
        if not os.path.isdir(folder):
            os.makedirs(folder)
        with open(os.path.join(folder, "named"), "a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            entries = file.readlines()
            if entry in entries:
                return True
            file.truncate(0)
            file.writelines(entries[-REMEMBERED:] + [entry])  # noqa: RUF005
    except (EnvironmentError, ImportError, ValueError):  # noqa: UP024
        pass  # Better twice than never.
    return False
