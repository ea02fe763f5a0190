"""An ordinary NumPy program, which knows nothing of mempool. Compare:

python examples/heat.py
mempool run --stats examples/heat.py
"""

import time

import numpy as np

plate = np.zeros((700, 700))
plate[300:400, 300:400] = 100.0

start = time.perf_counter()
for _ in range(200):
    neighbours = sum(np.roll(plate, shift, axis) for shift in (1, -1) for axis in (0, 1))
    plate = plate + 0.2 * (neighbours - 4 * plate)
seconds = time.perf_counter() - start

print(f"the hottest point is at {plate.max():.6f} degrees; 200 steps took {seconds:.2f} s")
