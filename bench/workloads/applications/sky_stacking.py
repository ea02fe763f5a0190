"""Astronomy: align exposures by FFT and stack them by median (8-80 MB arrays)."""

import json
import time

import numpy as np
from scipy import fft

rng = np.random.default_rng(0)
sky = rng.exponential(1, (1000, 1000))
exposures = [
    np.roll(sky, rng.integers(0, 30, 2), (0, 1)) + rng.random(sky.shape) for _ in range(10)
]

start = time.perf_counter()
aligned = []
for exposure in exposures:
    match = fft.irfft2(fft.rfft2(exposures[0]) * fft.rfft2(exposure).conj())
    aligned.append(np.roll(exposure, np.unravel_index(match.argmax(), match.shape), (0, 1)))
stack = np.stack(aligned)
total = np.where(np.abs(stack - np.median(stack, axis=0)) < 0.4, stack, 0).mean()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
