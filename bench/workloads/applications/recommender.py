"""Retail: train a factor model with dense gradients (2-40 MB tensors)."""

import json
import time

import numpy as np
import torch

rng = np.random.default_rng(0)
torch.manual_seed(0)
users, items = torch.nn.Embedding(150_000, 64), torch.nn.Embedding(40_000, 64)
optimiser = torch.optim.RMSprop([users.weight, items.weight], 0.01)
pairs = torch.from_numpy(rng.integers(0, [150_000, 40_000], (8, 8192, 2)))

start = time.perf_counter()
for batch in pairs:
    optimiser.zero_grad()
    loss = ((users(batch[:, 0]) * items(batch[:, 1])).sum(1) - 1).square().mean()
    loss.backward()
    optimiser.step()
total = loss.item()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
