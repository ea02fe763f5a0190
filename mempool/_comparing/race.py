"""Runs every contender once in each round."""

import os
import random
import stat
import subprocess
import sys
import tempfile
from typing import TypeVar

from mempool._cli.environment import Environment
from mempool._comparing.contenders import MEMPOOL, STOCK, Contender
from mempool._comparing.measurement import (
    Load,
    Run,
    RunFailed,
    adopt_orphans,
    measure_program,
    measure_service,
)
from mempool._comparing.progress import Progress

T = TypeVar("T")


class NoResult(Exception):
    pass


def schedule(entrants: list[T], rounds: int, chance: random.Random) -> list[list[T]]:
    """Each shuffled round is followed by its reverse, so that a steady drift favours nobody."""
    orders: list[list[T]] = []
    for number in range(rounds):
        orders.append(orders[-1][::-1] if number % 2 else chance.sample(entrants, len(entrants)))
    return orders


class Race:
    def __init__(
        self, command: list[str], stock: Environment, options: dict[str, str], load: Load | None
    ) -> None:
        self._command = command
        self._stock = stock
        self._options = options
        self._load = load
        # Only a file can be read again, so that every run gets the same input.
        kind = os.fstat(0).st_mode if sys.stdin else 0
        self._input_start = os.lseek(0, 0, os.SEEK_CUR) if stat.S_ISREG(kind) else None
        if stat.S_ISFIFO(kind):
            print(
                "The program gets no input from a pipe: redirect it from a file.", file=sys.stderr
            )

    def run(
        self, entrants: list[Contender], rounds: int
    ) -> tuple[dict[str, list[Run]], dict[str, str]]:
        """Return each contender's runs, and why any peer dropped out."""
        environments = {
            each.name: each.environment(self._stock, self._options) for each in entrants
        }
        runs: dict[str, list[Run]] = {each.name: [] for each in entrants}
        failures: dict[str, str] = {}
        adopt_orphans()
        with Progress(rounds, len(entrants)) as progress:
            progress.say("warming the file cache with one run")
            try:
                self._measure(self._stock, self._load and self._load._replace(rest_seconds=0))
            except RunFailed as failure:
                raise _no_result(STOCK, failure) from None
            for order in schedule(entrants, rounds, random.Random()):
                for name, _, is_pooled in order:
                    progress.begin_run(name)
                    if name in failures:
                        continue
                    try:
                        runs[name].append(self._attempt(environments[name], is_pooled))
                    except RunFailed as failure:
                        if name in (STOCK, MEMPOOL):
                            raise _no_result(name, failure) from None
                        failures[name] = failure.describe(f"under {name}", "so that is left out")
                        progress.say(failures[name])
                        del runs[name]
                progress.end_round({name: runs[name][-1].seconds for name in (STOCK, MEMPOOL)})
        return runs, failures

    def _attempt(self, environment: Environment, is_pooled: bool) -> Run:
        """Each Python that starts answers the roll: see mempool/_boot/_mempool_notice.py."""
        if not is_pooled:
            return self._measure(environment, self._load)
        with tempfile.NamedTemporaryFile("r", prefix="mempool-", errors="replace") as roll:
            run = self._measure(environment | {"MEMPOOL_RUN_ROLL": roll.name}, self._load)
            answers = roll.read().splitlines()
        unpooled = dict.fromkeys(filter(None, answers))
        if unpooled:
            reasons = [line.removeprefix("mempool: ") for line in unpooled]
            if "" in answers:
                reasons.append("If that is only a helper, start it with MEMPOOL_DISABLE=1.")
            raise NoResult("\n    ".join(["no verdict, since the pool was off:", *reasons]))
        if not answers:
            raise NoResult(
                "no verdict, since the pool was off: the command started no Python with mempool.\n"
                "    Install mempool in that Python's environment, and drop any -I or -S."
            )
        return run

    def _measure(self, environment: Environment, load: Load | None) -> Run:
        if self._input_start is not None:
            os.lseek(0, self._input_start, os.SEEK_SET)
        stdin = subprocess.DEVNULL if self._input_start is None else 0
        if load:
            return measure_service(self._command, environment, stdin, load)
        return measure_program(self._command, environment, stdin)


def _no_result(name: str, failure: RunFailed) -> NoResult:
    side = "without the pool" if name == STOCK else "with the pool"
    return NoResult(failure.describe(side, "so there is no result"))
