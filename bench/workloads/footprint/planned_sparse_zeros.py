"""A planned function whose zeros are barely written. Without mempool it runs undecorated."""

import sys

import numpy as np


def step():
    tables = [np.zeros(2_500_000 + 1000 * n) for n in range(40)]
    for table in tables:
        table[:10] += 1
    return sum(table[0] for table in tables)


def run():
    call = sys.modules["mempool"].planned(step) if "mempool" in sys.modules else step
    return [call() for _ in range(8)]
