"""A pseudo-spectral vorticity solver on a 512 x 512 grid (2 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
kx, ky = np.fft.fftfreq(512, 1 / 512)[:, None], np.fft.rfftfreq(512, 1 / 512)
k2 = np.maximum(kx**2 + ky**2, 1)
w = np.fft.rfft2(rng.normal(size=(512, 512))) * np.exp(-k2 / 200)

start = time.perf_counter()
for _ in range(30):
    u, v = np.fft.irfft2(1j * ky * w / k2), np.fft.irfft2(-1j * kx * w / k2)
    advection = u * np.fft.irfft2(1j * kx * w) + v * np.fft.irfft2(1j * ky * w)
    w = (w - 0.01 * np.fft.rfft2(advection)) / (1 + 1e-5 * k2)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(np.abs(w).sum())}))
