"""Mandelbrot set with a shrinking mask, so sizes vary each step (0.6-10 MB arrays)."""

import json
import time

import numpy as np

y, x = np.ogrid[-1.2:1.2:800j, -2:0.8:800j]
c = x + 1j * y

start = time.perf_counter()
z = np.zeros_like(c)
counts = np.zeros(c.shape, dtype=int)
for _ in range(180):
    alive = np.abs(z) < 2
    z[alive] = z[alive] ** 2 + c[alive]
    counts += alive
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(counts.sum())}))
