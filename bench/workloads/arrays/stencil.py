"""Explicit 2-D heat equation on a 1000 x 1000 grid (8 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
u = rng.random((1000, 1000))

start = time.perf_counter()
for _ in range(90):
    lap = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    u[1:-1, 1:-1] += 0.2 * lap
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(u.sum())}))
