"""The longest pause in a loop of small allocations, while the pool returns memory behind it.

    python bench memory pauses [--rounds N]

Figures are the worst of the rounds. Stock's show the machine's own noise. Needs 3 GiB.
"""

import argparse

from contenders import MEMPOOL, STOCK
from reporting import print_table

PROGRAM = """
import os, sys, time
import numpy as np

growth, kept, worst = 0, [], 0.0
exec(sys.argv[1])
end = time.perf_counter() + 6
while (start := time.perf_counter()) < end:
    np.empty(50_000), bytes(3000)
    if len(kept) < growth:
        kept.append(np.ones(10_000))
    worst = max(worst, time.perf_counter() - start)
print(1000 * worst)
"""
CASES = {
    "2 GiB of 8 MiB arrays leave": "[np.ones(2**20) for _ in range(256)]",
    "one array of 2 GiB leaves": "np.ones(2**28)",
    "a million small arrays leave": "survivors = [np.ones(128) for _ in range(10**6)][::64]",
    "800 MB of malloc's make way": (
        "last = [os.urandom(2000) for _ in range(400_000)][-1]; growth = 9000"
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=2)
    rounds = parser.parse_args().rounds
    rows = []
    for name, setup in CASES.items():
        pauses = [
            [float(each.start("-c", PROGRAM, setup).communicate()[0]) for each in (STOCK, MEMPOOL)]
            for _ in range(rounds)
        ]
        rows.append([name, *(f"{max(side):.1f}" for side in zip(*pauses, strict=True))])
    print_table(["Longest pause, ms", STOCK.name, MEMPOOL.name], rows)


if __name__ == "__main__":
    main()
