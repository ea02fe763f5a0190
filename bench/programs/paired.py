"""Measures small differences on a noisy machine, by making both sides suffer the same noise.

Each program runs under stock NumPy and under mempool at once, taking turns on one core, and is
timed by its processor time. The two share caches, and mempool has no second core to fault on.
"""

import argparse
import json
import os
import statistics
from pathlib import Path

from contenders import MEMPOOL, STOCK, WORKLOADS
from reporting import print_table
from tqdm import tqdm

WRAPPER = (
    "import runpy, sys, time; time.perf_counter = time.process_time; runpy.run_path(sys.argv[1])"
)


def speed_up(workload: Path) -> float:
    runs = [contender.start("-c", WRAPPER, workload) for contender in (STOCK, MEMPOOL)]
    stock, pooled = (float(json.loads(run.communicate()[0])["seconds"]) for run in runs)
    return stock / pooled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "programs", nargs="*", type=Path, default=sorted(WORKLOADS.glob("arrays/*.py"))
    )
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    rows = []
    for workload in tqdm(options.programs, leave=False):
        ratios = [speed_up(workload.resolve()) for _ in range(options.rounds)]
        figures = (summarise(ratios) for summarise in (statistics.median, min, max))
        rows.append([workload.stem, *(f"{figure:.2f}" for figure in figures)])
    print_table(["Speed-up", "median", "least", "most"], rows)


if __name__ == "__main__":
    main()
