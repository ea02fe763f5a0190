"""Language models: an encoder layer on batches of varying length (0.3-40 MB tensors)."""

import json
import time

import numpy as np
import torch

rng = np.random.default_rng(0)
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(128, 8, 512, dropout=0.0, batch_first=True)
batches = [torch.randn(12, int(length), 128) for length in rng.integers(64, 320, 8)]

start = time.perf_counter()
total = 0.0
for batch in batches:
    loss = layer(batch).abs().mean()
    loss.backward()
    total += loss.item()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
