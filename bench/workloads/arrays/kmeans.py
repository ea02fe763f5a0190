"""Lloyd's k-means by broadcasting, 50,000 x 16 points, 10 centres (64 MB temporaries)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
X = rng.normal(size=(50_000, 16)) + rng.integers(0, 5, (50_000, 1))
centres = X[:10].copy()

start = time.perf_counter()
for _ in range(15):
    labels = ((X[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2).argmin(axis=1)
    centres = np.array([X[labels == k].mean(axis=0) for k in range(10)])
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(centres.sum())}))
