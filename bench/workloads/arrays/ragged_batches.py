"""Pad, mask and pool batches of log-normal-length sequences (2 KB-20 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
table = rng.standard_normal((20_000, 128), dtype=np.float32)


def pool(sequences):
    longest = max(map(len, sequences))
    batch = np.zeros((len(sequences), longest, 128), dtype=np.float32)
    mask = np.zeros((len(sequences), longest, 1), dtype=np.float32)
    for i, ids in enumerate(sequences):
        batch[i, : len(ids)] = table[ids]
        mask[i, : len(ids)] = 1
    centred = (batch - batch.mean(axis=2, keepdims=True)) * mask
    return np.sqrt((centred**2).sum(axis=1) / mask.sum(axis=1))


start = time.perf_counter()
pooled = []
for _ in range(140):
    lengths = 4 + rng.lognormal(4.5, 0.7, rng.integers(8, 48)).astype(int)
    pooled.append(pool([rng.integers(0, 20_000, n) for n in lengths]))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(np.concatenate(pooled).mean())}))
