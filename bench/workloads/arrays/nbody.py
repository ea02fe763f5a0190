"""All-pairs gravity for 500 bodies by broadcasting (2-6 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
pos, vel = rng.normal(size=(2, 500, 3))
mass = rng.random(500)


def acceleration(pos):
    d = pos[None, :, :] - pos[:, None, :]
    inv_r3 = ((d**2).sum(axis=-1) + 0.01) ** -1.5
    return (d * (mass * inv_r3)[:, :, None]).sum(axis=1)


start = time.perf_counter()
for _ in range(30):
    vel += 1e-3 * acceleration(pos)
    pos += 1e-3 * vel
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(np.abs(pos).sum())}))
