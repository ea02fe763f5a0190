"""`mempool compare`: does the pool help this program, and would another allocator help more?"""

import json
import math
import os
import shlex
import shutil
import signal
import sys
from typing import Any

from mempool._boot._mempool_notice import is_disabled
from mempool._cli.command import BAD_INPUT, INTERRUPTED
from mempool._cli.environment import callers_environment, stock_environment
from mempool._cli.options import POOL_HELP, POOL_OPTIONS, parse_options
from mempool._cli.program import isolating_option, resolve
from mempool._comparing.contenders import LIBRARIES, Contender, contenders, installed_peers
from mempool._comparing.measurement import Load
from mempool._comparing.race import NoResult, Race
from mempool._comparing.text import describe
from mempool._comparing.verdict import rank, summarise
from mempool._startup import SHUT_OUT

ROUNDS = 7
MOST_ROUNDS = 10_000
REST_SECONDS = 6
USAGE = "usage: mempool compare [--peers] [--load COMMAND] [options] PROGRAM [args...]"
HELP = f"""{USAGE}

Run a program with and without the pool, in shuffled rounds, and compare time, memory and output.
PROGRAM is anything that `mempool run` takes. It runs many times, side effects included.

options:
  --peers        also race jemalloc, tcmalloc, mimalloc and tuned glibc, alone and under mempool
  --load COMMAND PROGRAM is a service: start it, time this shell command, let it rest, and stop it.
                 The command must itself wait until the service is ready
  --rest SECONDS how long the service rests before its memory is read ({REST_SECONDS})
  --rounds N     runs of each contender ({ROUNDS})
  --json         print the figures as JSON
{POOL_HELP}"""
OPTIONS = POOL_OPTIONS | {
    "--json": None,
    "--load": "a shell command",
    "--peers": None,
    "--rest": "a number of seconds, from 0 to 3600",
    "--rounds": f"a whole number, 1 or more and at most {MOST_ROUNDS}",
}
NO_RESULT = 1


def main(argv: list[str]) -> int:
    # What we start is in a session of its own, so it is for us to stop it.
    for number in signal.SIGTERM, signal.SIGHUP:
        if signal.getsignal(number) is signal.SIG_DFL:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        options, program = parse_options(argv, OPTIONS)
        if "--help" in options:
            print(HELP, end="")
            return 0
        result = _compare(options, program)
    except NoResult as error:
        print(f"mempool compare: {error}", file=sys.stderr)
        return NO_RESULT
    except KeyboardInterrupt:
        print("mempool compare: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (OSError, ValueError) as error:
        print(f"{USAGE}\nmempool compare: error: {error}", file=sys.stderr)
        return BAD_INPUT
    text = json.dumps(result, indent=2) if "--json" in options else describe(result)
    sys.stdout.buffer.write(os.fsencode(text + "\n"))
    return 0


def _compare(options: dict[str, str], program: list[str]) -> dict[str, Any]:
    rounds = options.get("--rounds", str(ROUNDS))
    if not rounds.isdecimal() or not 1 <= int(rounds) <= MOST_ROUNDS:
        raise ValueError(f"--rounds needs {OPTIONS['--rounds']}, not {rounds!r}")
    command = resolve(program)
    stock = stock_environment(callers_environment())
    load = _load(options, stock)
    if is_disabled():
        raise NoResult("no verdict, since MEMPOOL_DISABLE turns the pool off")
    option = isolating_option(command)
    if option:
        raise NoResult(f"no verdict, since {command[0]} is not pooled: {SHUT_OUT.format(option)}")
    peers = installed_peers(stock) if "--peers" in options else {}
    entrants = contenders(peers)
    runs, failures = Race(command, stock, options, load).run(entrants, int(rounds))
    result = summarise(runs)
    if "--peers" in options:
        result |= rank(runs)
        result["commands"] = {
            each.name: _line(each, options, program, command) for each in entrants
        }
        result["failed"] = failures
        result["not_installed"] = [name for name in LIBRARIES if name not in peers]
    return result


def _load(options: dict[str, str], stock: dict[str, str]) -> Load | None:
    if "--load" not in options:
        if "--rest" in options:
            raise ValueError("--rest is for a service, so it needs --load")
        return None
    if sys.platform != "linux":
        raise ValueError("--load needs Linux")
    try:
        rest = float(options.get("--rest", REST_SECONDS))
    except ValueError:
        rest = math.nan
    if not 0 <= rest <= 3600:
        raise ValueError(f"--rest needs {OPTIONS['--rest']}, not {options['--rest']!r}")
    return Load(options["--load"], stock, rest)


def _line(
    contender: Contender, options: dict[str, str], program: list[str], command: list[str]
) -> str:
    """Return what to type in a shell, to run the program as this contender did."""
    words = command
    if contender.is_pooled:
        given = [(name, options[name]) for name in POOL_OPTIONS if name in options]
        words = [*_launcher(), "run", *(word for pair in given for word in pair if word), *program]
    settings = [f"{name}={shlex.quote(value)}" for name, value in contender.variables.items()]
    return " ".join([*settings, shlex.join([_shortest(words[0]), *words[1:]])])


def _launcher() -> list[str]:
    """Return the words by which the user started us."""
    if os.path.basename(sys.argv[0]) == "__main__.py":
        return sys.orig_argv[: len(sys.orig_argv) - len(sys.argv) + 1]
    return sys.argv[:1]


def _shortest(path: str) -> str:
    name = os.path.basename(path)
    return name if shutil.which(name) == path else path
