"""Batched inference through a small convolutional network on the CPU (6-50 MB tensors)."""

import json
import time

import torch
from torch import nn

torch.manual_seed(0)
layers = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU()]
for width in (32, 64):
    layers += [
        nn.MaxPool2d(2),
        nn.Conv2d(width, 2 * width, 3, padding=1),
        nn.BatchNorm2d(2 * width),
        nn.ReLU(),
    ]
model = nn.Sequential(*layers).eval()
images = torch.randn(24, 3, 128, 128)
model(images[:1])

start = time.perf_counter()
with torch.no_grad():
    total = sum(model(images).mean() for _ in range(6))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
