"""Measures `@mempool.planned` against the installed pool, on loop bodies of ordinary programs.

    python bench features planned [--seconds S] [WORKLOAD...]

planned  the share of temporary bytes that came from the plan, over calls 3 to 12
arena    the plan's size over the peak of live temporaries, each rounded up to 64 bytes
speed    the pool's time over the planned time: the median of alternating rounds
"""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from contenders import ONE_THREAD
from reporting import print_table

import mempool

ROUND_SECONDS = 0.01
LEAST_ROUNDS = 5


def aligned_peak(lifetimes: list[mempool.Lifetime], alignment: int) -> int:
    changes: list[tuple[int, int]] = []
    for each in lifetimes:
        size = math.ceil(int(each.size) / alignment) * alignment
        changes += [(each.lower, size), (each.upper, -size)]
    return max(accumulate(change for _, change in sorted(changes)))


def measure(step: Callable[[Any], Any], state: Any, seconds: float) -> list[str]:
    def run(function: Callable[[Any], Any], calls: int) -> float:
        nonlocal state
        started = time.perf_counter()
        for _ in range(calls):
            state = function(state)
        return (time.perf_counter() - started) / calls

    planned = mempool.planned(step)
    run(planned, 2)
    hit_bytes, fallback_bytes = planned.hit_bytes, planned.fallback_bytes
    call_seconds = run(planned, 10)
    hit_bytes = planned.hit_bytes - hit_bytes
    share = hit_bytes / (hit_bytes + planned.fallback_bytes - fallback_bytes)
    plan, lifetimes = planned.plan, planned.lifetimes
    assert plan is not None

    calls = math.ceil(ROUND_SECONDS / call_seconds)
    ratios: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(ratios) < LEAST_ROUNDS or time.perf_counter() < deadline:
        # This order cancels drift, and gives each side one start after the other.
        times = [run(function, calls) for function in (step, planned, planned, step)]
        ratios.append((times[0] + times[3]) / (times[1] + times[2]))
    return [
        str(len(lifetimes)),
        f"{plan.size / 1024:,.0f}",
        f"{share:.1%}",
        f"{plan.size / aligned_peak(lifetimes, 64):.3f}",
        f"{plan.seconds * 1e3:.1f}",
        f"{statistics.median(ratios):.2f}",
    ]


def main() -> None:
    os.environ.update(ONE_THREAD)
    import numpy as np
    from planned_workloads import DATA_DEPENDENT_SHAPES, FIXED_SHAPES

    workloads = {make.__name__: make for make in FIXED_SHAPES + DATA_DEPENDENT_SHAPES}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(workloads))
    parser.add_argument("--seconds", type=float, default=3, help="of timing, for each workload")
    options = parser.parse_args()
    unknown = set(options.names) - set(workloads)
    if unknown:
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")

    pool = mempool.install()
    rows = []
    for name in options.names or workloads:
        row = measure(*workloads[name](np.random.default_rng(0)), options.seconds)
        rows.append([f"`{name}`", *row])
        pool.trim()
    header = ["Temporaries", "Arena, KiB", "Planned", "Arena / peak", "Planning, ms", "Speed"]
    print_table(["Workload", *header], rows)


if __name__ == "__main__":
    main()
