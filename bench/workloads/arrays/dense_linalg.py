"""Cholesky, solve and matmul at n = 1200: compute-bound, a pool should do little (12 MB)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
A = rng.normal(size=(1200, 1200))

start = time.perf_counter()
total = 0.0
for ridge in (1, 2, 3):
    gram = A @ A.T + ridge * np.eye(1200)
    total += np.linalg.cholesky(gram).trace() + np.linalg.solve(gram, A).trace()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
