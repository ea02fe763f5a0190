"""Adam training steps of a 784-512-10 float32 MLP, batch 256 (0.5-1.6 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
X = rng.random((4096, 784), dtype=np.float32)
y = rng.integers(0, 10, 4096)
params = [0.03 * rng.standard_normal(s, dtype=np.float32) for s in [(784, 512), (512, 10)]]
m = [np.zeros_like(p) for p in params]
v = [np.zeros_like(p) for p in params]


def gradients(x, labels, w1, w2):
    h = np.maximum(x @ w1, 0)
    logits = h @ w2
    p = np.exp(logits - logits.max(axis=1, keepdims=True))
    p /= p.sum(axis=1, keepdims=True)
    p[np.arange(len(x)), labels] -= 1
    p /= len(x)
    return x.T @ ((p @ w2.T) * (h > 0)), h.T @ p


start = time.perf_counter()
for _ in range(55):
    batch = rng.integers(0, len(X), 256)
    for i, g in enumerate(gradients(X[batch], y[batch], *params)):
        m[i] = 0.9 * m[i] + 0.1 * g
        v[i] = 0.999 * v[i] + 0.001 * g**2
        params[i] = params[i] - 1e-4 * m[i] / (np.sqrt(v[i]) + 1e-8)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(np.abs(params[0]).sum())}))
