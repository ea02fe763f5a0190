"""Count a few thousand events in big, mostly untouched np.zeros grids (3 MB and 800 MB)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)


def busiest(side, events):
    grid = np.zeros((side, side))
    rows, cols = rng.normal(side / 2, side / 100, (2, events)).astype(int)
    np.add.at(grid, (rows, cols), 1)
    return grid[rows, cols].max()


start = time.perf_counter()
total = 0.0
for _ in range(140):
    total += busiest(10_000, 3000)
    total += sum(busiest(600, 100) for _ in range(20))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
