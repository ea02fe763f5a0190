"""Millions of tiny arrays alive at once, then dropped."""

import numpy as np


def run():
    return len([np.ones(7) for _ in range(2_000_000)])
