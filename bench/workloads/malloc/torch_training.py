"""Train a wide perceptron with Adam on the CPU (2-33 MB tensors)."""

import json
import time

import torch
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(
    nn.Linear(512, 4096), nn.GELU(), nn.Linear(4096, 2048), nn.GELU(), nn.Linear(2048, 10)
)
optimiser = torch.optim.Adam(model.parameters(), 1e-4)
features, labels = torch.randn(64, 512), torch.randint(10, (64,))

start = time.perf_counter()
for _ in range(10):
    optimiser.zero_grad()
    loss = nn.functional.cross_entropy(model(features), labels)
    loss.backward()
    optimiser.step()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(loss.detach())}))
