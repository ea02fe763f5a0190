"""Microbenchmarks, in C and through NumPy: the time of one allocation and its free.

Each figure is the best of several rounds in which the allocators take turns. The last tables
give the page faults of a warm loop, barely touched arrays, and the start-up of `mempool run`.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from contenders import MEMPOOL, RESULTS, STOCK, Contender, describe_machine, peers, print_table
from tqdm import tqdm

import mempool
from mempool._sizes import format_size

HERE = Path(__file__).resolve().parent
PACKAGE = Path(mempool.__file__).parent
SERVED = Contender("malloc under run", {"LD_PRELOAD": str(PACKAGE / "libmempool_preload.so")})
SIZES = [8, 128, 4 << 10, 64 << 10, 1 << 20, 16 << 20, 128 << 20, 1 << 30]
Case = tuple[int, int, int, int]  # threads, live blocks, size, whether it is touched
Measure = Callable[[list[Contender]], list[float]]
CASES: list[Case] = [
    *((threads, 1, size, touch) for touch in (0, 1) for threads in (1, 2) for size in SIZES),
    *((1, live, size, 0) for size in (128, 16 << 10) for live in (100, 10_000, 1_000_000)),
]

WARM_LOOP = """
import resource, numpy as np
def turn():
    for size in (100, 10_000, 300_000, 2_000_000, 10_000_000):
        np.zeros(size).__iadd__(np.ones(size))
    return 2 * 8 * 12_310_100 / 4096
for _ in range(5): turn()
faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
pages = sum(turn() for _ in range(10))
print(100 * (resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults) / pages)
"""
TOUCHED_AND_DROPPED = """
import timeit, numpy as np
print(1000 * timeit.timeit("np.empty(64 << 20, 'uint8')[0] = 1", globals=globals(), number=1000))
"""
BARELY_TOUCHED = """
import resource, sys, time, numpy as np
make, size, start, arrays = getattr(np, sys.argv[1]), int(sys.argv[2]), time.perf_counter(), []
for _ in range(4000):
    arrays.append(make(size, "uint8"))
    arrays[-1][0] = 1
del arrays
resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(resident if sys.argv[3] == "MiB" else 1000 * (time.perf_counter() - start))
"""


def build_harness() -> Path:
    RESULTS.mkdir(exist_ok=True)
    csrc, harness = HERE.parent / "csrc", RESULTS / "micro"
    sources = [HERE / "micro.c", PACKAGE / "libmempool.so", f"-Wl,-rpath,{PACKAGE}"]
    flags = ["-std=gnu11", "-O3", "-pthread", f"-I{csrc}"]
    subprocess.run(["cc", *flags, *sources, "-o", harness, "-ldl"], check=True)
    return harness


def in_c(harness: Path, case: Case, contender: Contender) -> float:
    route = {MEMPOOL.name: "pool", SERVED.name: "served"}.get(contender.name, "malloc")
    command = [str(harness), route, *map(str, case)]
    return float(subprocess.check_output(command, env=contender.environment))


def in_python(arguments: tuple[object, ...], contender: Contender) -> float:
    return float(contender.start(*map(str, arguments)).communicate()[0])


def through_numpy(case: Case, contenders: list[Contender]) -> list[float]:
    """The processes alternate batch by batch, so that each meets the machine's quiet moments."""

    def batch(process: subprocess.Popen[str]) -> float:
        assert process.stdin is not None and process.stdout is not None
        print(file=process.stdin, flush=True)
        return float(process.stdout.readline())

    processes = [each.start("micro_numpy.py", *map(str, case)) for each in contenders]
    slow = case[3] and case[2] > 16 << 20
    batches = [list(map(batch, processes)) for _ in range(3 if slow else 60)]
    for process in processes:
        process.communicate()
    return list(map(min, zip(*batches, strict=True)))


def in_turn(measure: Callable[[Contender], float], repeats: int = 1) -> Measure:
    def best_of_each(contenders: list[Contender]) -> list[float]:
        rounds = [list(map(measure, contenders)) for _ in range(repeats)]
        return list(map(min, zip(*rounds, strict=True)))

    return best_of_each


def start_up_ms(contender: Contender) -> float:
    start = time.perf_counter()
    contender.start("-c", "import numpy").communicate()
    return 1000 * (time.perf_counter() - start)


def describe(case: Case) -> str:
    threads, live, size, touch = case
    details = [", touched" * touch, ", 2 threads" * (threads - 1), f", {live:,} live" * (live > 1)]
    return format_size(size).replace(".00", "") + "".join(details)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="only the cases whose titles contain this")
    options = parser.parse_args()
    harness, pair = build_harness(), [STOCK, MEMPOOL]
    everyone = [STOCK, *peers(), SERVED, MEMPOOL]
    tables: dict[str, tuple[list[Contender], dict[str, Measure]]] = {
        "C, ns": (
            everyone,
            {describe(case): in_turn(partial(in_c, harness, case)) for case in CASES},
        ),
        "NumPy, ns": (
            pair,
            {describe(case): partial(through_numpy, case) for case in CASES},
        ),
        "Other": (
            pair,
            {
                "faults in a warm loop, % of pages": in_turn(partial(in_python, ("-c", WARM_LOOP))),
                **{
                    f"4,000 barely touched np.{make} of {size} MiB, {unit}": in_turn(
                        partial(in_python, ("-c", BARELY_TOUCHED, make, size << 20, unit)), 3
                    )
                    for make, size in (("empty", 1), ("zeros", 8), ("zeros", 64))
                    for unit in ("ms", "MiB")
                },
                "np.empty of 64 MiB, touched once and dropped, µs": in_turn(
                    partial(in_python, ("-c", TOUCHED_AND_DROPPED)), 3
                ),
                "start and import NumPy, ms": in_turn(start_up_ms, 15),
            },
        ),
    }
    record: dict[str, object] = {"machine": describe_machine()}
    for title, (contenders, cases) in tables.items():
        best: dict[str, dict[str, float]] = {}
        chosen = [name for name in cases if options.only in f"{title} {name}"]
        for name in tqdm(chosen, desc=title, leave=False, file=sys.stderr):
            rounds = [cases[name](contenders) for _ in range(options.rounds)]
            columns = zip(contenders, zip(*rounds, strict=True), strict=True)
            best[name] = {contender.name: min(figures) for contender, figures in columns}
        rows = [
            [name, *(f"{figure:,.1f}" for figure in row.values()), ratio(row)]
            for name, row in best.items()
        ]
        if rows:
            print_table([title, *(each.name for each in contenders), "mempool / stock"], rows)
        record[title] = best
    (RESULTS / "micro.json").write_text(json.dumps(record, indent=1))


def ratio(row: dict[str, float]) -> str:
    return f"{row[MEMPOOL.name] / row[STOCK.name]:.2f}" if row[STOCK.name] else "-"


if __name__ == "__main__":
    main()
