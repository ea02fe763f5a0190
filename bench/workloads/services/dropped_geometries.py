"""Polygons and their spatial index are built, queried and deleted."""

import numpy as np
import shapely


def run():
    rng, hits = np.random.default_rng(0), []
    for _ in range(2):
        shapes = shapely.buffer(shapely.points(rng.random((100_000, 2))), 0.001, quad_segs=16)
        tree = shapely.STRtree(shapes)
        hits.append(
            shapely.buffer(
                shapely.union_all(shapes[tree.query(shapely.box(0.5, 0.5, 0.51, 0.51))]), 0.01
            )
        )
        del shapes, tree
    return round(sum(hit.area for hit in hits), 9), hits
