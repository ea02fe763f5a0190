"""Networks: build graphs, then rank and partition their nodes (1-24 MB arrays)."""

import json
import time

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

rng = np.random.default_rng(0)
nodes = 150_000
edges = rng.integers(0, nodes, (2, 1_200_000))

start = time.perf_counter()
total = 0.0
for kept in (1_200_000, 1_000_000, 800_000):
    graph = sparse.coo_array((np.ones(kept), edges[:, :kept]), shape=(nodes, nodes)).tocsr()
    graph = graph + graph.T
    walk, rank = sparse.diags_array(1 / (1 + graph.sum(axis=1))) @ graph, np.ones(nodes)
    for _ in range(8):
        rank = 0.15 + 0.85 * (walk.T @ rank)
    total += rank.max() + csgraph.connected_components(graph)[0]
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
