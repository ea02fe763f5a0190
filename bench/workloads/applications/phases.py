"""Arrays, then Python objects, then arrays again: a cache must not add to the peak (50-200 MB)."""

import json
import time

import numpy as np

start = time.perf_counter()
total = 0.0
for _ in range(2):
    total += np.sqrt(np.arange(12_000_000.0)).sum()
    total += len([str(number) for number in range(2_500_000)])
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
