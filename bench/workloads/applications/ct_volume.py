"""Medical imaging: smooth, threshold and label a volume (3-24 MB arrays)."""

import json
import time

import numpy as np
from scipy import ndimage

rng = np.random.default_rng(0)
volume = rng.random((120, 160, 160))

start = time.perf_counter()
total = 0.0
for sigma in (1.0, 1.5, 2.0):
    smooth = ndimage.gaussian_filter(volume, sigma)
    slope = np.sqrt(sum(part**2 for part in np.gradient(smooth)))
    labels, count = ndimage.label(slope > slope.mean() * 1.5)
    total += count + np.bincount(labels.ravel())[1:].mean()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
