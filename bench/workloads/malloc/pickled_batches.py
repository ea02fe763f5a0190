"""Pickle and unpickle batches, as queues and caches do: the bytes come from malloc (10-50 MB)."""

import json
import pickle
import time

import numpy as np

rng = np.random.default_rng(0)
batches = [
    {"images": rng.random((n, 224, 224), dtype=np.float32), "ids": np.arange(n)}
    for n in (50, 120, 250)
]

start = time.perf_counter()
total = 0.0
for _ in range(12):
    for batch in batches:
        total += pickle.loads(pickle.dumps(batch, protocol=4))["images"][:, 0, 0].sum()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
