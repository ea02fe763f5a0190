"""Build, keep and reduce 300,000 little arrays (24-800 bytes)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
lengths = rng.integers(3, 100, 300_000).tolist()

start = time.perf_counter()
records = [np.arange(length) * 0.5 for length in lengths]
records = [record[::2].copy() for record in records]
total = sum(record[-1] for record in records)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
