"""Batches of small arrays, each batch of another size, of which one in twenty survives."""

import numpy as np


def run():
    kept = []
    for size in range(130, 500, 30):
        batch = [np.ones(size) for _ in range((100 << 20) // (8 * size))]
        kept += batch[::20]
        del batch
    return kept
