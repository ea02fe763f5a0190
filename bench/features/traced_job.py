"""A pandas and PyTorch job, for tracing.py: builds features from a table, then trains on them."""

import json
import time

import numpy as np
import pandas as pd
import torch

ROWS, FEATURES, BATCH = 600_000, 16, 50_000

start = time.perf_counter()
random = np.random.default_rng(0)
events = pd.DataFrame(random.standard_normal((ROWS, 6)), columns=list("abcdef"))
events["user"] = random.integers(0, 200_000, ROWS)
means = events.groupby("user").mean().add_prefix("mean_")
joined = events.merge(means, on="user").sort_values("user")
values = joined.drop(columns="user").to_numpy(np.float32)

torch.manual_seed(0)
inputs = torch.tensor(values)
inputs = torch.cat([inputs, inputs[:, : FEATURES - inputs.shape[1]] ** 2], dim=1)
targets = inputs[:, :3].sum(dim=1, keepdim=True).tanh()
layers = [torch.nn.Linear(FEATURES, 128), torch.nn.ReLU(), torch.nn.Linear(128, 1)]
model = torch.nn.Sequential(*layers)
for batch in torch.randperm(ROWS).split(BATCH):
    model.zero_grad()
    loss = torch.nn.functional.mse_loss(model(inputs[batch]), targets[batch])
    loss.backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.05 * parameter.grad
with torch.no_grad():
    error = (model(inputs[:200_000]) - targets[:200_000]).abs().mean().item()
print(json.dumps({"seconds": time.perf_counter() - start, "checksum": round(error, 5)}))
