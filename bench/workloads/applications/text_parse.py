"""Parse text and drain generators into arrays that grow by reallocation (1-16 MB)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
text = " ".join(map(str, rng.integers(0, 1000, 1_000_000).tolist()))

start = time.perf_counter()
total = 0.0
for _ in range(4):
    total += np.fromstring(text, dtype=np.int64, sep=" ").sum()
    total += np.fromiter(range(2_000_000), np.float64).sum()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
