"""Each turn makes 200 work arrays of up to 2 MB, and uses only the start of each."""

import numpy as np


def run():
    rng, total = np.random.default_rng(0), 0
    for turn in range(100):
        queues = [np.empty(length, "int32") for length in rng.integers(100_000, 500_000, 200)]
        for queue in queues:
            queue[:64] = turn
        total += sum(int(queue[63]) for queue in queues)
    return total
