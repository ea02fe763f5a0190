"""Robotics: localise by resampling particles (1.6-13 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
landmarks, particles = rng.uniform(0, 50, (4, 2)), rng.uniform(0, 50, (200_000, 2))

start = time.perf_counter()
for step in range(16):
    particles = particles + 1 + 0.2 * rng.standard_normal(particles.shape)
    ranges = np.sqrt(((particles[:, None] - landmarks) ** 2).sum(axis=2))
    weights = np.exp(
        -((ranges - np.linalg.norm(landmarks - 10 - step, axis=1)) ** 2).sum(axis=1) / 50
    )
    picks = np.searchsorted(
        np.cumsum(weights / weights.sum()), (np.arange(200_000) + 0.5) / 200_000
    )
    particles = particles[picks]
total = particles.mean()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
