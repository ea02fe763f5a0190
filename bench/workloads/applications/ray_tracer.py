"""Graphics: trace rays against spheres, keeping those that hit (0.1-12 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
centres, radii = rng.uniform(-2, 2, (14, 3)) + np.array([0, 0, 6]), rng.uniform(0.3, 0.9, 14)
x, y = np.meshgrid(np.linspace(-0.5, 0.5, 800), np.linspace(-0.4, 0.4, 600))

start = time.perf_counter()
rays = np.stack([x.ravel(), y.ravel(), np.ones(x.size)], axis=1)
rays /= np.linalg.norm(rays, axis=1, keepdims=True)
origins, total = np.zeros_like(rays), 0.0
for _ in range(3):
    depths = []
    for centre, radius in zip(centres, radii, strict=True):
        b = ((centre - origins) * rays).sum(axis=1)
        gap = b**2 - ((centre - origins) ** 2).sum(axis=1) + radius**2
        depths.append(np.where((gap > 0) & (b > 1e-3), b - np.sqrt(np.abs(gap)), np.inf))
    nearest, depth = np.argmin(depths, axis=0), np.min(depths, axis=0)
    hit = np.isfinite(depth)
    origins = origins[hit] + depth[hit, None] * rays[hit]
    normals = (origins - centres[nearest[hit]]) / radii[nearest[hit], None]
    rays = rays[hit] - 2 * (rays[hit] * normals).sum(axis=1, keepdims=True) * normals
    total += normals[:, 1].sum()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
