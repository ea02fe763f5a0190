"""Many columns that grow in turn."""

import numpy as np


def run():
    columns = [np.ones(1000) for _ in range(200)]
    for length in range(2000, 300_000, 1000):
        for column in columns:
            column.resize(length, refcheck=False)
    return len(columns)
