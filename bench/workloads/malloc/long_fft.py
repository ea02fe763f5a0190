"""Convolve long signals through SciPy's FFT, whose workspace comes from malloc (16-64 MB)."""

import json
import time

import numpy as np
from scipy import signal

rng = np.random.default_rng(0)
recording, response = rng.standard_normal(4_000_000), rng.standard_normal(50_000)

start = time.perf_counter()
total = sum(np.abs(signal.fftconvolve(recording, response)[::1000]).sum() for _ in range(5))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
