"""RK4 on the 40-variable Lorenz-96 system (320-byte arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
x = 8 + 0.01 * rng.normal(size=40)
i = np.arange(40)
ahead, behind, behind2 = (i + 1) % 40, i - 1, i - 2
dt = 0.01


def f(x):
    return (x[ahead] - x[behind2]) * x[behind] - x + 8


start = time.perf_counter()
for _ in range(32_000):
    k1 = f(x)
    k2 = f(x + dt / 2 * k1)
    k3 = f(x + dt / 2 * k2)
    k4 = f(x + dt * k3)
    x = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(x.sum())}))
