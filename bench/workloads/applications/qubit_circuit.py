"""Quantum computing: apply gates to the state of 20 qubits (17 MB arrays)."""

import json
import time

import numpy as np

rng = np.random.default_rng(0)
state = np.zeros(2**20, complex)
state[0] = 1
gates = np.linalg.qr(rng.normal(size=(50, 4, 4)) + 1j * rng.normal(size=(50, 4, 4)))[0]

start = time.perf_counter()
for number, gate in enumerate(gates):
    pair = (number % 20, (number + 7) % 20)
    turned = np.tensordot(gate.reshape(2, 2, 2, 2), state.reshape((2,) * 20), ((2, 3), pair))
    state = np.moveaxis(turned, (0, 1), pair).ravel()
total = (np.abs(state) ** 4).sum()
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "checksum": float(total)}))
