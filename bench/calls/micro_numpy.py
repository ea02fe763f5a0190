"""micro.c's pair through NumPy: `micro_numpy.py (empty | zeros) SIZE`.

For each line on standard input, it runs a short batch and prints the nanoseconds of one turn.
"""

import sys
import timeit

import numpy as np

maker, size = sys.argv[1:]
timer = timeit.Timer(f"make({int(size) // 8})", globals={"make": getattr(np, maker)})
turns = 1
timer.timeit(100)
while timer.timeit(turns) < 0.003:
    turns *= 2

for _ in sys.stdin:
    print(timer.timeit(turns) * 1e9 / turns, flush=True)
