"""Hand-optimised wave equation using out= everywhere: no allocation in the loop (2 MB)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
u = rng.random(262_144)
previous = u.copy()
work = np.empty(len(u) - 2)

start = time.perf_counter()
for _ in range(4200):
    np.add(u[2:], u[:-2], out=work)
    np.subtract(work, previous[1:-1], out=previous[1:-1])
    u, previous = previous, u
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(u.sum())}))
