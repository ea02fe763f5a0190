"""Bootstrap in short-lived forked workers while the parent keeps computing (4 MB arrays)."""

import json
import multiprocessing
import time

import numpy as np

rng = np.random.default_rng(0)
sample = rng.normal(size=500_000)


def resample(seed: int) -> float:
    picks = np.random.default_rng(seed).integers(0, len(sample), len(sample))
    return float(((sample[picks] - sample.mean()) ** 2).mean())


start = time.perf_counter()
total = 0.0
for batch in range(6):
    with multiprocessing.get_context("fork").Pool(2) as workers:
        total += sum(workers.map(resample, range(12 * batch, 12 * batch + 12)))
    total += sum(map(resample, range(3)))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
