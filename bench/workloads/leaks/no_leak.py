"""A load, a warm-up, a full cache, batches and ragged temporaries. Nothing here leaks."""

import collections

import numpy as np
import polars as pl

table = pl.select(pl.int_range(10_000_000).alias("x") * 3)
index = {str(number): number for number in range(300_000)}
random, models, cache, batch = np.random.default_rng(0), [], collections.deque(maxlen=40), []
for turn in range(400):
    if turn < 60:
        models.append(np.ones(100_000))
    cache.append([str(number) for number in range(5000)])
    batch.append(np.ones(100_000))
    if len(batch) == 50:
        batch.clear()
    scratch = random.random(random.integers(100_000, 1_000_000))
    table.head(500_000).select((pl.col("x") * turn).sum())
