"""Multiply, factorise and convert sparse matrices, with C++ and SuperLU workspaces (1-40 MB)."""

import json
import time

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(250, 250))
grid = sparse.kronsum(line, line).tocsc()

start = time.perf_counter()
total = 0.0
for shift in (0.1, 0.2, 0.3):
    matrix = grid + shift * sparse.identity(grid.shape[0], format="csc")
    total += (
        splu(matrix).solve(np.ones(grid.shape[0])).sum() + (matrix @ matrix @ matrix).tocsr().sum()
    )
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
