"""Operations: join, encode, compress and split logs (1-40 MB of bytes)."""

import json
import time
import zlib

import numpy as np

rng = np.random.default_rng(0)
lines = [
    f"{n:08d} GET /item/{n % 977} 200 " + "-" * int(pad)
    for n, pad in enumerate(rng.integers(50, 600, 100_000))
]

start = time.perf_counter()
total = 0
for skip in range(4):
    text = "\n".join(lines[skip:]).encode()
    restored = zlib.decompress(zlib.compress(text, 1))
    total += np.count_nonzero(np.frombuffer(restored.upper(), np.uint8) == 10)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
