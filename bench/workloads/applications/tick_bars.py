"""Finance: match trades to quotes, and pivot them into bars (5-30 MB columns and tables)."""

import json
import time

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)


def ticks(count, column):
    times = pd.to_datetime(np.sort(rng.integers(0, 10**13, count)))
    return pd.DataFrame(
        {"time": times, "stock": rng.integers(0, 200, count), column: rng.random(count)}
    )


trades, quotes = ticks(600_000, "price"), ticks(1_200_000, "bid")

start = time.perf_counter()
total = 0.0
for bar in ("10s", "30s", "60s"):
    matched = pd.merge_asof(trades, quotes, on="time", by="stock").dropna()
    spread = matched.assign(time=matched.time.dt.floor(bar), spread=matched.price - matched.bid)
    total += spread.pivot_table("spread", "time", "stock").ffill().rolling(5).std().mean().sum()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
