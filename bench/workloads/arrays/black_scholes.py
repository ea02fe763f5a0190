"""Black-Scholes prices of 200,000 options under volatility scenarios (1.6 MB arrays)."""

import json
import time

import numpy as np
from scipy.special import ndtr

rng = np.random.default_rng(0)
spot, strike = rng.uniform(50, 150, (2, 200_000))
expiry = rng.uniform(0.1, 2, 200_000)


def price(s, k, t, r, vol):
    d1 = (np.log(s / k) + (r + 0.5 * vol**2) * t) / (vol * np.sqrt(t))
    d2 = d1 - vol * np.sqrt(t)
    discounted = k * np.exp(-r * t)
    call = s * ndtr(d1) - discounted * ndtr(d2)
    return call, call - s + discounted


start = time.perf_counter()
total = 0.0
for vol in np.linspace(0.1, 0.5, 50):
    call, put = price(spot, strike, expiry, 0.03, vol)
    total += call.mean() + put.mean()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
