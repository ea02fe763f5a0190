"""Filter and find corners in large frames with OpenCV, which has its own temporaries (2-33 MB)."""

import json
import time

import cv2
import numpy as np

cv2.setNumThreads(1)
frame = np.random.default_rng(0).integers(0, 256, (1440, 2560, 3), dtype=np.uint8)

start = time.perf_counter()
total = 0.0
for _ in range(12):
    grey = cv2.cvtColor(cv2.GaussianBlur(frame, (5, 5), 0), cv2.COLOR_BGR2GRAY)
    total += cv2.cornerHarris(grey, 3, 3, 0.04).max() + cv2.Canny(grey, 100, 200).mean()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
