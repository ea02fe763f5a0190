"""Conjugate gradients on a 400 x 400 Poisson problem (1.3 MB vectors)."""

import json
import time

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

rng = np.random.default_rng(0)
line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(400, 400))
A = sparse.kronsum(line, line).tocsr()
b = rng.random(A.shape[0])

start = time.perf_counter()
x, _ = cg(A, b, maxiter=680)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(x.sum())}))
