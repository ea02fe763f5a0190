"""`mempool run`: becomes the program, in an environment that pools it.

Since no process of ours stays, tracebacks, signals and the exit status need no imitation.
"""

import _signal  # type: ignore[import-not-found]  # `signal` would import enum, for 3 ms
import os
import sys

from mempool._boot._mempool_notice import is_disabled, name_unpooled
from mempool._cli.environment import NO_PRELOAD, Environment, callers_environment, pool_variables
from mempool._cli.options import OUTPUT_HELP, OUTPUT_OPTIONS, POOL_HELP, POOL_OPTIONS, parse_options
from mempool._cli.program import CommandNotFound, is_32_bit, isolating_option, resolve

USAGE = "usage: mempool run [options] (script.py | -m module | -c code | COMMAND) [args...]"
HELP = f"""{USAGE}

Run a Python program, or any command that starts one, with its memory in the pool.
Child processes are pooled too. With MEMPOOL_DISABLE=1, it only runs the program.

options:
{OUTPUT_HELP}{POOL_HELP}"""
BAD_USAGE, CANNOT_EXECUTE, NOT_FOUND = 2, 126, 127  # as in a shell


def main(argv: list[str]) -> int:
    try:
        options, program = parse_options(argv, POOL_OPTIONS | OUTPUT_OPTIONS)
        if "--help" in options:
            print(HELP, end="")
            return 0
        if options.get("--trace", "").endswith(".py"):
            raise ValueError(f"--trace needs {OUTPUT_OPTIONS['--trace']}, before the script")
        command = resolve(program)
        environment = callers_environment() if is_disabled() else _pooling(command, options)
        # Python ignores these two, and other programs would inherit that.
        for number in _signal.SIGPIPE, _signal.SIGXFSZ:
            _signal.signal(number, _signal.SIG_DFL)
        os.execve(command[0], command, environment)
    except CommandNotFound as error:
        status, message = NOT_FOUND, str(error)
    except OSError as error:
        status, message = CANNOT_EXECUTE, f"{error.filename}: {error.strerror}"
    except (ImportError, ValueError) as error:
        print(USAGE, file=sys.stderr)
        status, message = BAD_USAGE, str(error)
    print(f"mempool run: error: {message}", file=sys.stderr)
    return status


def _pooling(command: list[str], options: dict[str, str]) -> Environment:
    os.environ.setdefault("MEMPOOL_RUN_ID", os.urandom(8).hex())
    option = isolating_option(command)
    if option:  # Nothing of ours may get to run in that Python.
        from mempool._startup import SHUT_OUT

        name_unpooled(os.path.abspath(command[0]), SHUT_OUT.format(option))
    given = callers_environment()
    if is_32_bit(command[0]):  # Its loader would complain of our library.
        given["MEMPOOL_RUN_ARRAYS_ONLY"] = "the command is a 32-bit program"
    environment = given | pool_variables(options, given)
    # Only to a person: scripts get the program's own output, as without mempool.
    if environment.get("MEMPOOL_RUN_ARRAYS_ONLY") == NO_PRELOAD and os.isatty(2):
        print(f"mempool: pooling arrays, but not malloc: {NO_PRELOAD}", file=sys.stderr)
    return environment
