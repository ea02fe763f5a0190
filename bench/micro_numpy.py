"""micro.c through NumPy: `micro_numpy.py THREADS LIVE_BLOCKS SIZE TOUCH`.

For each line on standard input, it runs a short batch and prints the nanoseconds of one turn.
"""

import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

threads, live, size, touch = map(int, sys.argv[1:])
others = [np.empty(min(size, 16 << 10) // 8) for _ in range(live - 1)]
statement = f"empty({size // 8})" + ("[::512] = 1" if touch else "")
timer = timeit.Timer(statement, globals={"empty": np.empty})
timer.timeit(turns := 1)
while timer.timeit(turns) < 0.003:
    turns *= 2

with ThreadPoolExecutor(threads) as executor:
    for _ in sys.stdin:
        start = time.perf_counter()
        list((map if threads == 1 else executor.map)(timer.timeit, [turns] * threads))
        print((time.perf_counter() - start) * 1e9 / (turns * threads), flush=True)
