"""Load, standardise and summarise once, with nothing to reuse (160 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)


start = time.perf_counter()
data = rng.random((200_000, 100))
scores = (data - data.mean(axis=0)) / data.std(axis=0)
total = np.abs(scores).max(axis=1).sum()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
