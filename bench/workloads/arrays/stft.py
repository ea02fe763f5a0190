"""Log-power spectrograms of 10-second 16 kHz clips (1-5 MB arrays)."""

import json
import time

import numpy as np
from numpy.fft import rfft
from numpy.lib.stride_tricks import sliding_window_view

rng = np.random.default_rng(0)
clips = rng.normal(size=(8, 160_000))
window = np.hanning(512)
bands = rng.random((257, 40))


def features(clip):
    clip = np.append(clip[0], clip[1:] - 0.97 * clip[:-1])
    frames = sliding_window_view(clip, 512)[::160] * window
    return 10 * np.log10(np.abs(rfft(frames)) ** 2 @ bands + 1e-10)


start = time.perf_counter()
total = sum(features(clips[i % 8]).mean() for i in range(60))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
