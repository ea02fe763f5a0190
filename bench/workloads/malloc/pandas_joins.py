"""Join, deduplicate and count keys: pandas' hash tables come from malloc (8-70 MB)."""

import json
import time

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
orders = pd.DataFrame({"key": rng.integers(0, 1 << 40, 1_500_000), "amount": rng.random(1_500_000)})
customers = orders[["key"]].sample(500_000, random_state=0).assign(weight=rng.random(500_000))

start = time.perf_counter()
total = 0.0
for _ in range(4):
    joined = orders.merge(customers, on="key")
    total += (
        (joined.amount * joined.weight).sum() + orders.key.nunique() + orders.key.duplicated().sum()
    )
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
