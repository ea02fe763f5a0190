"""Each turn frees a dense temporary and keeps an oversized buffer with only its head filled."""

import numpy as np


def run():
    kept = []
    for turn in range(20):
        total = np.full(8 << 20, 1.0 + turn).sum()
        output = np.empty(8 << 20)
        output[:1000] = total
        kept.append(output)
    return kept
