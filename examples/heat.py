"""An ordinary NumPy program, which knows nothing of mempool. Try:

mempool compare examples/heat.py
mempool run --stats examples/heat.py
"""

import numpy as np

plate = np.zeros((700, 700))
plate[300:400, 300:400] = 100.0

for _ in range(200):
    neighbours = sum(np.roll(plate, shift, axis) for shift in (1, -1) for axis in (0, 1))
    plate = plate + 0.2 * (neighbours - 4 * plate)

print(f"the hottest point is at {plate.max():.6f} degrees")
