"""Dense zeroed accumulators, filled and thrown away (80 KB-64 MB)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
indices = rng.integers(0, 1 << 30, 400_000)

start = time.perf_counter()
total = 0.0
for _ in range(12):
    for bins in (10_000, 300_000, 8_000_000):
        counts = np.zeros(bins)
        counts += np.bincount(indices % bins, minlength=bins)
        total += counts.max()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
