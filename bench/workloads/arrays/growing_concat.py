"""Append chunks to a log with np.concatenate, so every size is new (0-23 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
log = np.empty((0, 8))

start = time.perf_counter()
for _ in range(240):
    log = np.concatenate([log, rng.random((rng.integers(1000, 2000), 8))])
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(log.sum())}))
