"""`mempool compare`: does the pool help this program?"""

import json
import math
import os
import random
import signal
import stat
import statistics
import subprocess
import sys
import textwrap
from typing import Any

from mempool._cli.command import BAD_INPUT, INTERRUPTED
from mempool._cli.environment import pool_variables, stock_environment
from mempool._cli.measurement import Run, measure
from mempool._cli.options import POOL_HELP, POOL_OPTIONS, parse_options
from mempool._cli.program import resolve
from mempool._sizes import format_size

ROUNDS = 7
USAGE = "usage: mempool compare [--rounds N] [--json] [options] PROGRAM [args...]"
HELP = f"""{USAGE}

Run a program with and without the pool, in shuffled pairs, and compare time, memory and output.
PROGRAM is anything that `mempool run` takes. It runs 2N + 1 times, side effects included.

options:
  --rounds N     pairs of runs ({ROUNDS})
  --json         print the figures as JSON
{POOL_HELP}"""
OPTIONS = POOL_OPTIONS | {"--rounds": "a whole number, 1 or more", "--json": None}
RUN_FAILED = 1
SIDES = {"stock": "without the pool", "mempool": "with the pool"}
# Student's t for a 95% interval, by degrees of freedom. Between entries, the wider one serves.
STUDENT_T = {1: 12.71, 2: 4.3, 3: 3.18, 4: 2.78, 5: 2.57, 6: 2.45, 8: 2.31, 11: 2.2, 19: 2.09}
SAME_MEMORY = 0.03


class RunFailed(Exception):
    pass


def main(argv: list[str]) -> int:
    try:
        options, program = parse_options(argv, OPTIONS)
        if "--help" in options:
            print(HELP, end="")
            return 0
        rounds = options.get("--rounds", str(ROUNDS))
        if not rounds.isdecimal() or int(rounds) < 1:
            raise ValueError(f"--rounds needs {OPTIONS['--rounds']}, not {rounds!r}")
        command, stock = resolve(program), stock_environment()
        environments = {"stock": stock, "mempool": stock | pool_variables(options)}
        result = summarise(_race(command, environments, int(rounds)))
    except RunFailed as error:
        print(f"mempool compare: {error}", file=sys.stderr)
        return RUN_FAILED
    except KeyboardInterrupt:
        print("mempool compare: interrupted", file=sys.stderr)
        return INTERRUPTED
    except (OSError, ValueError) as error:
        print(f"{USAGE}\nmempool compare: error: {error}", file=sys.stderr)
        return BAD_INPUT
    print(json.dumps(result, indent=2) if "--json" in options else describe(result))
    return 0


def _race(
    command: list[str], environments: dict[str, dict[str, str]], rounds: int
) -> dict[str, list[Run]]:
    # Only a file can be read again, so that every run gets the same input.
    kind = os.fstat(0).st_mode if sys.stdin else 0
    input_start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(kind) else None
    if stat.S_ISFIFO(kind):
        print("The program gets no input from a pipe: redirect it from a file.", file=sys.stderr)

    def run(side: str) -> Run:
        if input_start is not None:
            os.lseek(0, input_start, os.SEEK_SET)
        stdin = subprocess.DEVNULL if input_start is None else 0
        done = measure(command, environments[side], stdin)
        if done.status:
            cause = signal.strsignal(-done.status) if done.status < 0 else f"status {done.status}"
            errors = textwrap.indent(done.last_errors.rstrip(), "    ")
            message = f"the program failed {SIDES[side]} ({cause}), so there is no result"
            raise RunFailed(f"{message}\n{errors}".strip())
        return done

    print("warming the file cache with one run", file=sys.stderr)
    run("stock")
    runs: dict[str, list[Run]] = {side: [] for side in SIDES}
    # Each side goes first equally often, so that neither gains from its place.
    orders = [list(SIDES)[:: 1 if turn % 2 else -1] for turn in range(rounds)]
    random.shuffle(orders)
    for number, order in enumerate(orders, 1):
        for side in order:
            runs[side].append(run(side))
        times = ", ".join(f"{side} {runs[side][-1].seconds:.2f} s" for side in SIDES)
        print(f"round {number} of {rounds}: {times}", file=sys.stderr)
    return runs


def summarise(runs: dict[str, list[Run]]) -> dict[str, Any]:
    pairs = zip(runs["stock"], runs["mempool"], strict=True)
    logs = [math.log(stock.seconds / pooled.seconds) for stock, pooled in pairs]
    mean, interval = statistics.fmean(logs), None
    if len(logs) > 1:
        t = STUDENT_T[max(freedom for freedom in STUDENT_T if freedom < len(logs))]
        margin = t * statistics.stdev(logs) / math.sqrt(len(logs))
        interval = [math.exp(mean - margin), math.exp(mean + margin)]
    outputs = {side: {run.output_digest for run in runs[side]} for side in SIDES}
    return {
        **{
            side: {
                "seconds": statistics.median(run.seconds for run in runs[side]),
                "peak_bytes": statistics.median_high(run.peak_bytes for run in runs[side]),
            }
            for side in SIDES
        },
        "speedup": math.exp(mean),
        "speedup_interval": interval,
        "same_output": len(outputs["stock"] | outputs["mempool"]) == 1,
        "stock_output_varies": len(outputs["stock"]) > 1,
        "rounds": len(logs),
    }


def describe(result: dict[str, Any]) -> str:
    lines = [f"{'':8}{'time':>10}{'peak memory':>14}"]
    for side in SIDES:
        peak = format_size(result[side]["peak_bytes"])
        lines.append(f"{side:8}{result[side]['seconds']:>8.2f} s{peak:>14}")
    return "\n".join([*lines, "", _on_time(result), _on_memory(result), _on_output(result)])


def _on_time(result: dict[str, Any]) -> str:
    speed = f"{result['speedup']:.2f} times as fast"
    if result["speedup_interval"] is None:
        return f"Time: {speed}, but one round cannot tell that from noise."
    low, high = result["speedup_interval"]
    verdict = "faster" if low > 1 else "slower" if high < 1 else "no difference beyond the noise"
    return f"Time: {verdict}, {speed} (95% interval {low:.2f} to {high:.2f})."


def _on_memory(result: dict[str, Any]) -> str:
    change = result["mempool"]["peak_bytes"] / result["stock"]["peak_bytes"] - 1
    if abs(change) < SAME_MEMORY:
        return "Memory: about the same."
    return f"Memory: {abs(change):.0%} {'more' if change > 0 else 'less'} at the peak."


def _on_output(result: dict[str, Any]) -> str:
    if result["same_output"]:
        return "Output: the same in every run."
    if result["stock_output_varies"]:
        return "Output: differs from run to run even without the pool, so it cannot be compared."
    return "Output: DIFFERS with the pool. Look for timings in it, or reads of np.empty arrays."
