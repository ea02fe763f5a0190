"""Fluid dynamics: a D2Q9 lattice Boltzmann step (0.5-5 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
moves = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)])
weights = np.array([1, 4, 1, 4, 16, 4, 1, 4, 1]) / 36
f = weights[:, None, None] * (1 + 0.01 * rng.random((9, 200, 320)))

start = time.perf_counter()
for _ in range(60):
    density = f.sum(axis=0)
    u = np.tensordot(moves.T, f, 1) / density
    along = 3 * np.tensordot(moves, u, 1)
    f += 1.2 * (
        weights[:, None, None] * density * (1 + along + along**2 / 2 - 1.5 * (u**2).sum(axis=0)) - f
    )
    f = np.stack([np.roll(layer, move, (0, 1)) for layer, move in zip(f, moves, strict=True)])
total = f.std()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
