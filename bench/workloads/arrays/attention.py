"""Float32 transformer block forward passes, 512 tokens, 8 heads (0.5-8 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
T, D, H = 512, 256, 8
tokens = rng.standard_normal((T, D), dtype=np.float32)
shapes = [(D, 3 * D), (D, D), (D, 4 * D), (4 * D, D)]
w_qkv, w_out, w_up, w_down = (0.05 * rng.standard_normal(s, dtype=np.float32) for s in shapes)


def norm(x):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def block(x):
    q, k, v = (norm(x) @ w_qkv).reshape(T, 3, H, -1).transpose(1, 2, 0, 3)
    scores = q @ k.transpose(0, 2, 1) / (D // H) ** 0.5
    e = np.exp(scores - scores.max(-1, keepdims=True))
    x = x + (e / e.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(T, D) @ w_out
    h = norm(x) @ w_up
    return x + (0.5 * h * (1 + np.tanh(0.79788 * (h + 0.044715 * h * h * h)))) @ w_down


start = time.perf_counter()
for _ in range(20):
    tokens = block(tokens)
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(np.abs(tokens).mean())}))
