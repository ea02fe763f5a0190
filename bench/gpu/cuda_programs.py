"""Races CuPy's own pool, cudaMallocAsync and mempool on whole programs, in 24 GiB of a GPU.

On the driver's double, where kernels compute nothing, only the programs of copies run.
Kernels are compiled first. Every run then starts with an empty pool, so it pays for the pool's
growth. Time is the median of the rounds, in which the pools take turns.
"""

import argparse
import gc
import math
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import cupy as cp
import numpy as np
from cupy.cuda import runtime
from reporting import print_table

import mempool

MIB = 1 << 20


def small_arrays() -> Any:
    x = cp.linspace(0, 1, 1000)
    v = cp.zeros_like(x)
    for _ in range(4000):
        v = v - 0.01 * cp.sin(x)
        x = x + 0.01 * v
    return x.sum()


def small_arrays_on_a_stream() -> Any:
    with cp.cuda.Stream(non_blocking=True):
        return small_arrays().get()


def stencil() -> Any:
    u = cp.random.default_rng(0).random((4096, 4096))
    for _ in range(300):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u.sum()


def ragged_training() -> Any:
    rng, choose = cp.random.default_rng(0), random.Random(0)
    weights = [rng.standard_normal((1024, 1024), "float32") / 32 for _ in range(8)]
    for _ in range(30):
        layers = [rng.standard_normal((int(choose.lognormvariate(9.5, 0.6)), 1024), "float32")]
        for weight in weights:
            layers.append(cp.tanh(layers[-1] @ weight))
        error = layers[-1] / len(layers[-1])
        for weight in reversed(weights):
            error = error * (1 - layers.pop() ** 2)
            step, error = layers[-1].T @ error, error @ weight.T
            weight -= 0.01 * step
    return sum(abs(weight).sum() for weight in weights)


def growing_table() -> Any:
    table = cp.zeros(0)
    for turn in range(100):
        table = cp.concatenate([table, cp.full(500_000, float(turn))])
    return table.sum()


def sort_and_filter() -> Any:
    rng, total = cp.random.default_rng(0), 0
    for turn in range(20):
        keys = rng.integers(0, 1 << 24, 20_000_000 + 1_000_000 * turn)
        total += cp.unique(keys[keys % 7 > turn % 5]).sum()
    return total


def spectra() -> Any:
    rng, total = cp.random.default_rng(0), 0
    for turn in range(100):
        side = 1024 << turn % 3
        total += abs(cp.fft.fft2(rng.random((side, side)))).mean()
    cp.fft.config.get_plan_cache().clear()
    return total


def one_large_pass() -> Any:
    x = cp.arange(1 << 29, dtype="float64")
    return (cp.sqrt(x) * cp.cos(x)).sum()


def uploads() -> Any:
    data, choose, total = np.arange(8_000_000.0), random.Random(0), 0
    for _ in range(60):
        total += cp.asarray(data[: choose.randrange(100_000, len(data))]).sum()
    return total


def four_streams() -> Any:
    streams = [cp.cuda.Stream(non_blocking=True) for _ in range(4)]
    sums = []
    for turn in range(400):
        with streams[turn % 4]:
            x = cp.full(8_000_000, float(turn))
            sums.append((cp.sin(x) * x).sum())
            del x
    cp.cuda.Device().synchronize()
    return sum(sums)


def copies_on_two_streams() -> Any:
    streams, choose = [cp.cuda.Stream(non_blocking=True) for _ in range(2)], random.Random(0)
    last = cp.zeros(200, "uint8")
    cp.cuda.Device().synchronize()
    for turn in range(200):
        with streams[turn % 2]:
            block = cp.empty(choose.randrange(1, 64 * MIB), "uint8")
            block.data.memset_async(turn, block.size)
            (last.data + turn).copy_from_device_async(block.data, 1)
    cp.cuda.Device().synchronize()
    return last.get().sum()


class AsyncPool:
    """cudaMallocAsync, told to keep what is freed, as a program that wants speed would."""

    malloc = staticmethod(cp.cuda.malloc_async)

    def __init__(self) -> None:
        self.handle = runtime.deviceGetDefaultMemPool(runtime.getDevice())
        runtime.memPoolSetAttribute(self.handle, runtime.cudaMemPoolAttrReleaseThreshold, 2**63)

    def total_bytes(self) -> int:
        return runtime.memPoolGetAttribute(self.handle, runtime.cudaMemPoolAttrReservedMemCurrent)

    def free_all_blocks(self) -> None:
        runtime.deviceSynchronize()
        runtime.memPoolTrimTo(self.handle, 0)


PROGRAMS = [
    small_arrays,
    small_arrays_on_a_stream,
    stencil,
    ragged_training,
    growing_table,
    sort_and_filter,
    spectra,
    one_large_pass,
    uploads,
    four_streams,
    copies_on_two_streams,
]
POOLS: dict[str, Callable[[], tuple[Any, Any]]] = {
    "CuPy": lambda: (cp.cuda.MemoryPool(), cp.cuda.PinnedMemoryPool()),
    "cudaMallocAsync": lambda: (AsyncPool(), cp.cuda.PinnedMemoryPool()),
    "mempool": lambda: (mempool.Pool("cuda"), mempool.Pool("pinned")),
}


def run(program: Callable[[], Any], name: str) -> dict[str, float]:
    """Runs it twice, on an empty pool and then on a warm one."""
    pool, pinned = POOLS[name]()
    cp.cuda.set_allocator(pool.malloc)
    cp.cuda.set_pinned_memory_allocator(pinned.malloc)
    sample = {}
    for state in ("empty", "warm"):
        start = time.perf_counter()
        sample["checksum"] = float(program())
        sample[state] = time.perf_counter() - start
    sample["held"] = pool.total_bytes() / MIB
    gc.collect()
    pool.free_all_blocks()
    pinned.free_all_blocks()
    return sample


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    rows, wrong = [], []
    for program in [copies_on_two_streams] if "CUDA_DOUBLE_LOG" in os.environ else PROGRAMS:
        expected = run(program, "CuPy")["checksum"]
        samples: dict[str, list[dict[str, float]]] = {name: [] for name in POOLS}
        for _ in range(rounds):
            for name, runs in samples.items():
                runs.append(run(program, name))
                if not math.isclose(runs[-1]["checksum"], expected, rel_tol=1e-9):
                    wrong.append(f"{program.__name__} under {name}")
        medians = {
            name: {key: statistics.median(sample[key] for sample in runs) for key in runs[0]}
            for name, runs in samples.items()
        }
        for name, own in medians.items():
            times = [
                cell
                for state in ("empty", "warm")
                for cell in (
                    f"{own[state] * 1e3:.1f}",
                    f"{medians['CuPy'][state] / own[state]:.2f}",
                )
            ]
            rows.append([program.__name__, name, *times, f"{own['held']:,.0f}"])
    header = ["Empty: ms", "speed-up", "Warm: ms", "speed-up", "MiB held"]
    print_table(["Program", "Allocator", *header], rows)
    print(f"Checksums differ: {', '.join(wrong)}" if wrong else "All checksums agree.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
