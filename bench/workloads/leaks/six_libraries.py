"""Six ordinary leaks in one loop, each through another allocator."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import torch

kept, weights, database = [], torch.ones(256, 256, requires_grad=True), duckdb.connect()
database.execute("create table t(x double)")
for _ in range(30):
    kept.append(np.ones(500_000)[:10])  # leaks
    kept.append((torch.ones(4000, 256) @ weights).sum())  # leaks
    kept.extend({"i": i, "s": str(i) * 8} for i in range(20_000))  # leaks
    kept.append(pl.select(pl.int_range(1_000_000) * 3))  # leaks
    database.execute("insert into t select random() from range(500000)")  # leaks
    kept.append(pc.add(pa.array(np.ones(500_000)), 1))  # leaks
