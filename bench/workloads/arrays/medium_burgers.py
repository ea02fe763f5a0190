"""Finite-volume Burgers solver at four resolutions (2-64 KB arrays)."""

import json
import time

import numpy as np


def solve(n, steps):
    u = 1.5 + np.sin(np.linspace(0, 2 * np.pi, n, endpoint=False))
    for _ in range(steps):
        padded = np.concatenate([u[-1:], u, u[:1]])
        left, right = padded[:-1], padded[1:]
        speed = np.maximum(np.abs(left), np.abs(right))
        flux = 0.25 * (left**2 + right**2) - 0.5 * speed * (right - left)
        u = u - 0.2 * (flux[1:] - flux[:-1])
    return u


start = time.perf_counter()
total = sum(solve(n, 8000).std() for n in (256, 1000, 3000, 8000))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
