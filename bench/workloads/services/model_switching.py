"""A web UI's worker threads take turns to load another checkpoint and drop the last."""

import random
from concurrent.futures import ThreadPoolExecutor

import torch

current = {}


def load(seed):
    rng = random.Random(seed)
    current.clear()
    for layer in range(150):
        width = rng.choice((160, 320, 640, 1280))
        current[f"w{layer}"] = torch.full((width, width), 0.5).half()
        current[f"b{layer}"] = torch.full((width,), 0.5).half()
    return torch.tensor([float(weights.view(-1)[0]) for weights in current.values()])


def run():
    threads = [ThreadPoolExecutor(1) for _ in range(6)]
    history = [threads[seed % 6].submit(load, seed).result() for seed in range(12)]
    return float(torch.stack(history).sum()), history, threads
