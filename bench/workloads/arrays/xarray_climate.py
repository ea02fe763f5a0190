"""Anomalies and area-weighted means of a daily 365 x 90 x 180 field (47 MB arrays)."""

import json
import time

import numpy as np
import xarray as xr

rng = np.random.default_rng(0)
lat = np.linspace(-89, 89, 90)
temp = xr.DataArray(
    rng.normal(288, 10, (365, 90, 180)), dims=("time", "lat", "lon"), coords={"lat": lat}
)
weights = np.cos(np.deg2rad(temp.lat))

start = time.perf_counter()
total = 0.0
for limit in np.linspace(0, 2, 3):
    z = (temp - temp.mean("time")) / temp.std("time")
    total += float(z.where(z > limit).weighted(weights).mean(("lat", "lon")).sum())
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
