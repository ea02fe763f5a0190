"""A forest fitted on several threads: its trees grow by realloc, outside NumPy."""

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier


def run():
    rng = np.random.default_rng(0)
    x, y = rng.random((40_000, 8), dtype="float32"), rng.integers(0, 12, 40_000)
    return [
        ExtraTreesClassifier(24, n_jobs=6, random_state=seed).fit(x, y).score(x[:500], y[:500])
        for seed in range(2)
    ]
