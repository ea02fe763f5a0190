"""Grey, blur, edges, threshold and label on 720p frames (1-22 MB arrays)."""

import json
import time

import numpy as np
from scipy import ndimage
from skimage.color import rgb2gray
from skimage.filters import gaussian, sobel, threshold_otsu

rng = np.random.default_rng(0)
frames = rng.integers(0, 256, (9, 720, 1280, 3), dtype=np.uint8)


def count_edges(frame):
    edges = sobel(gaussian(rgb2gray(frame), sigma=2))
    return ndimage.label(edges > threshold_otsu(edges))[1]


start = time.perf_counter()
total = sum(count_edges(frame) for frame in frames)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
