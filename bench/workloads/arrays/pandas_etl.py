"""Filter, merge, groupby, rolling and sort on a million-row table (1-32 MB arrays)."""

import json
import time

import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
n = 1_000_000
sales = pd.DataFrame(
    {
        "shop": rng.integers(0, 5000, n),
        "day": rng.integers(0, 365, n),
        "price": rng.gamma(2, 10, n),
        "qty": rng.integers(1, 10, n),
    }
)
shops = pd.DataFrame({"shop": np.arange(5000), "tax": rng.random(5000) / 4})


def report(min_price):
    df = sales[sales.price > min_price].merge(shops, on="shop")
    df["revenue"] = df.price * df.qty * (1 + df.tax)
    df["share"] = df.revenue / df.groupby("shop").revenue.transform("sum")
    df["smooth"] = df.revenue.rolling(50).mean()
    return df.groupby("day")[["share", "smooth"]].mean().sort_values("share")


start = time.perf_counter()
total = sum(report(p).smooth.sum() for p in range(1, 6))
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
