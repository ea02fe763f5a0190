"""Grow a regression tree by recursive masking (16 bytes-13 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
X = rng.normal(size=(200_000, 8))
y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2]


def error(X: np.ndarray, y: np.ndarray, depth: int) -> float:
    if depth == 12 or len(y) < 16:
        return float(((y - y.mean()) ** 2).sum())
    column = X[:, np.abs((X - X.mean(axis=0)).T @ y).argmax()]
    left = column < column.mean()
    return error(X[left], y[left], depth + 1) + error(X[~left], y[~left], depth + 1)


start = time.perf_counter()
total = error(X, y, 0)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
