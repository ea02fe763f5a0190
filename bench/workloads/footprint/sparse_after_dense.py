"""A dense pass, then many episode buffers of which 2% is written, then the dense pass again."""

import numpy as np


def scan():
    return sum(chunk.sum() for chunk in [np.ones(1 << 17) for _ in range(700)])


def run():
    scan()
    episodes = [np.zeros((1000, 256)) for _ in range(400)]
    for episode in episodes:
        episode[:20] = 1.0
    scan()
    return episodes
