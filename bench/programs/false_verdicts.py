"""How often `mempool compare` says "faster" or "slower" of a program raced against itself.

    python bench programs verdicts                # on simulated machines
    python bench programs verdicts --real 200     # on this one, under whatever load it has

A simulated load stretches a run's time. In half the trials it stretches CPU time too, as a busy
sibling core or another guest does, so that CPU time gives nothing away.
"""

import argparse
import math
import os
import random
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

from reporting import print_table

from mempool._comparing.measurement import Run, measure_program
from mempool._comparing.race import schedule
from mempool._comparing.verdict import judge, rank

ROUNDS = (3, 5, 7, 15)
PROGRAM = [sys.executable, "-S", "-c", "for _ in range(8): bytearray(1 << 22)"]


def steady(chance: random.Random) -> Iterator[float]:
    while True:
        yield 1.0


def ramp(chance: random.Random) -> Iterator[float]:
    slope = chance.uniform(-0.1, 0.1)
    return (math.exp(slope * turn) for turn in count())


def wave(chance: random.Random) -> Iterator[float]:
    period, phase = chance.uniform(2, 20), chance.uniform(0, math.tau)
    return (1.5 + 0.5 * math.sin(phase + math.tau * turn / period) for turn in count())


def walk(chance: random.Random) -> Iterator[float]:
    level = 1.0
    while True:
        level *= chance.lognormvariate(0, 0.1)
        yield level


def spells(chance: random.Random) -> Iterator[float]:
    """Another job comes and goes."""
    change, is_busy = chance.uniform(0.1, 0.6), chance.random() < 0.5
    while True:
        is_busy ^= chance.random() < change
        yield 1.8 if is_busy else 1.0


Machine = Callable[[random.Random], Iterator[float]]


def simulate(
    machine: Machine, rounds: int, times: dict[str, float], chance: random.Random
) -> dict[str, list[Run]]:
    load, stretches_cpu = machine(chance), chance.random() < 0.5
    runs: dict[str, list[Run]] = {name: [] for name in times}
    for order in schedule(list(times), rounds, chance):
        for name in order:
            work, stretch = times[name] * chance.lognormvariate(0, 0.02), next(load)
            runs[name].append(Run(work * stretch, work * stretch**stretches_cpu, 1000, 1, ""))
    return runs


def is_decided(runs: dict[str, list[Run]]) -> bool:
    if len(runs) > 2:
        ranking = rank(runs)
        return "stock" not in (ranking["fastest"], *ranking["as_fast"])
    return judge(runs["stock"], runs["mempool"]).verdict in ("faster", "slower")


def simulated(trials: int) -> None:
    chance = random.Random(0)
    cases = {
        "False verdicts": {"stock": 1.0, "mempool": 1.0},
        "False winners of ten": dict.fromkeys(["stock", "mempool", *"abcdefgh"], 1.0),
        "A real 1.1 found": {"stock": 1.1, "mempool": 1.0},
        "A real 2.0 found": {"stock": 2.0, "mempool": 1.0},
    }
    for title, times in cases.items():
        rows, turns = [], trials * 2 // len(times)
        for machine in steady, ramp, wave, walk, spells:
            races = (partial(simulate, machine, rounds, times, chance) for rounds in ROUNDS)
            shares = [sum(is_decided(race()) for _ in range(turns)) / turns for race in races]
            rows.append([machine.__name__, *(f"{share:.1%}" for share in shares)])
        print_table([title, *(f"{rounds} rounds" for rounds in ROUNDS)], rows)


def real(trials: int, rounds: int) -> None:
    verdicts: Counter[str] = Counter()
    for _ in range(trials):
        runs: dict[str, list[Run]] = {"one": [], "other": []}
        for order in schedule(list(runs), rounds, random.Random()):
            for name in order:
                runs[name].append(measure_program(PROGRAM, dict(os.environ), subprocess.DEVNULL))
        verdicts[judge(*runs.values()).verdict] += 1
    names = "faster", "slower", "same", "unsure"
    print_table(["Verdict", "times"], [[name, str(verdicts[name])] for name in names])


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure how often `mempool compare` misleads.")
    parser.add_argument("--trials", type=int, default=2000, help="for each simulated figure")
    parser.add_argument("--real", type=int, metavar="TRIALS")
    parser.add_argument("--rounds", type=int, default=7, help="of a real trial")
    options = parser.parse_args()
    if options.real:
        real(options.real, options.rounds)
    else:
        simulated(options.trials)


if __name__ == "__main__":
    main()
