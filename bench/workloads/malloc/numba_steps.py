"""A compiled time step that returns new arrays, which Numba allocates itself (39 MB arrays)."""

import json
import time

import numba
import numpy as np


@numba.njit
def step(u):
    flux = 0.5 * u * u
    new = u.copy()
    new[1:-1] -= 0.1 * (flux[2:] - flux[:-2])
    return new


u = np.sin(np.linspace(0, 6, 4_800_000))
step(u[:10])

start = time.perf_counter()
for _ in range(25):
    u = step(u)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(np.abs(u).sum())}))
