"""Haversine distances over chunks in a two-thread pool (2 MB arrays)."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

rng = np.random.default_rng(0)
chunks = [rng.uniform(-1.5, 1.5, (4, 500_000)).astype(np.float32) for _ in range(8)]


def mean_distance(i):
    lat1, lon1, lat2, lon2 = chunks[i % 8]
    a = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return float((2 * 6371 * np.arcsin(np.sqrt(np.clip(a, 0, 1)))).mean())


start = time.perf_counter()
with ThreadPoolExecutor(2) as executor:
    total = sum(executor.map(mean_distance, range(150)))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
