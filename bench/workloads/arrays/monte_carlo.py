"""Asian option by Monte Carlo, batches of 20,000 x 252 paths (40 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
dt = 1 / 252


def payoff(n):
    steps = (0.03 - 0.5 * 0.2**2) * dt + 0.2 * dt**0.5 * rng.standard_normal((n, 252))
    paths = 100 * np.exp(np.cumsum(steps, axis=1))
    return np.maximum(paths.mean(axis=1) - 100, 0).mean()


start = time.perf_counter()
value = np.mean([payoff(20_000) for _ in range(4)])
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(value)}))
