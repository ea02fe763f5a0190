"""Each turn frees a dense temporary and keeps a barely written table of zeros."""

import numpy as np


def run():
    kept = []
    for turn in range(20):
        total = np.full(8 << 20, 1.0 + turn).sum()
        table = np.zeros(8 << 20)
        table[:100] = total
        kept.append(table)
    return kept
