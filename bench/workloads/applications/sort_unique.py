"""Sort, search and deduplicate, where much of the workspace is malloc's (8-16 MB)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
keys = rng.integers(0, 200_000, 1_000_000)

start = time.perf_counter()
total = 0
for shift in range(3):
    values, inverse, counts = np.unique(keys >> shift, return_inverse=True, return_counts=True)
    order = np.argsort(counts[inverse], kind="stable")
    total += np.searchsorted(values, keys[order]).sum()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
