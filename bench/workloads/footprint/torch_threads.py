"""Requests of varying size served by PyTorch from a thread pool."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

model = torch.nn.Sequential(
    torch.nn.Conv2d(3, 24, 3), torch.nn.ReLU(), torch.nn.Conv2d(24, 24, 3), torch.nn.ReLU()
)


def request(side):
    with torch.no_grad():
        return float(model(torch.from_numpy(np.ones((1, 3, side, side), "float32"))).mean())


def run():
    with ThreadPoolExecutor(8) as workers:
        return list(workers.map(request, np.random.default_rng(0).integers(200, 560, 120)))
