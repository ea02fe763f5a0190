"""Genomics: count the k-mers of reads by sorting (2-16 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
reads = [
    rng.integers(0, 4, length, dtype=np.uint8) for length in rng.integers(800_000, 2_000_000, 8)
]

start = time.perf_counter()
total = 0
for read in reads:
    codes = np.zeros(len(read) - 11, np.int64)
    for shift in range(12):
        codes = codes * 4 + read[shift : len(read) - 11 + shift]
    total += np.unique(codes, return_counts=True)[1].max()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
