"""A bounded cache of tiles of random sizes and lifetimes, which fragments a heap (20 KB-6 MB)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
cache = {}

start = time.perf_counter()
total = 0.0
for key in rng.zipf(1.1, 5000) % 1000:
    if key not in cache:
        side = 50 + key * 7919 % 800 // (1 + key % 4)
        cache[key] = np.add.outer(np.arange(side), np.linspace(0, 1, side))
        if len(cache) > 120:
            del cache[list(cache)[rng.integers(120)]]
    total += cache[key][-1, -1]
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
