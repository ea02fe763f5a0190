"""Measures analyze_sparsity against its time and memory targets, as Markdown tables.

python bench features sparsity [--size 1GiB] [--dtype float64] [--repeats 3] [--only dense|sparse]
"""

import argparse
import math
import timeit
import tracemalloc
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray
from reporting import print_table

from mempool import analyze_sparsity
from mempool._sizes import format_size, parse_size

Array = NDArray[Any]

# A multiple of this has many divisors, which gives the search for a block shape the most to do.
ROUND_SIDE = 120


def seconds(call: Callable[[], object], repeats: int) -> float:
    return min(timeit.repeat(call, number=1, repeat=repeats))


def extra_bytes(array: object) -> int:
    tracemalloc.start()
    analyze_sparsity(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def patterns(side: int, dtype: str) -> Iterator[tuple[str, Array]]:
    """Yield one square array, refilled with each pattern in turn."""
    rng = np.random.default_rng(0)
    array = np.empty((side, side), dtype)
    for density in (0, 0.001, 0.1, 0.5, 0.9, 1):
        for row in array:
            row[:] = rng.random(side, np.float32) < density
        yield f"random {density:.1%}", array
    for start in range(0, side, 8):
        array[start : start + 8] = np.repeat(rng.random(side // 8) < 0.1, 8)
    yield "8x8 blocks", array
    for index, row in enumerate(array):
        row[:] = np.arange(side) <= index
    yield "triangle", array


def layouts(square: Array) -> dict[str, Array]:
    cube = square.reshape(ROUND_SIDE, -1, len(square))
    return {
        "C": square,
        "Fortran": square.T,
        "reversed": square[::-1, ::-1],
        "1-D": square.reshape(-1),
        "3 columns": square.reshape(-1, 3),
        "3-D Fortran": cube.T,
    }


def dense_table(nbytes: int, dtype: str, repeats: int) -> None:
    side = max(round(math.sqrt(nbytes / np.dtype(dtype).itemsize) / ROUND_SIDE), 1) * ROUND_SIDE
    print(f"{side} x {side} {dtype}: time over np.count_nonzero, and extra memory\n")
    table = []
    for name, square in patterns(side, dtype):
        views = layouts(square)
        cells = []
        for view in views.values():
            ours = seconds(partial(analyze_sparsity, view), repeats)
            baseline = seconds(partial(np.count_nonzero, view), repeats)
            cells.append(f"{ours / baseline:.1f}x, {extra_bytes(view) / view.nbytes:.1%}")
        table.append([name, *cells])
    print_table(["Pattern", *views], table)


def sparse_table(repeats: int) -> None:
    side = 10**9
    rng = np.random.default_rng(0)
    print("Random entries in a COO array of 10^9 x 10^9\n")
    table = []
    for entries in (10**4, 10**5, 10**6, 10**7):
        rows, columns = rng.integers(side, size=(2, entries))
        array = scipy.sparse.coo_array((np.ones(entries), (rows, columns)), shape=(side, side))
        taken = seconds(partial(analyze_sparsity, array), repeats)
        memory = format_size(extra_bytes(array))
        table.append([f"{entries:,}", f"{taken:.3f}", f"{taken / entries * 1e9:.0f}", memory])
    print_table(["Entries", "Seconds", "ns per entry", "Extra memory"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=parse_size, default="1GiB")
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=["dense", "sparse"])
    options = parser.parse_args()
    if options.only != "sparse":
        dense_table(options.size, options.dtype, options.repeats)
    if options.only != "dense":
        sparse_table(options.repeats)


if __name__ == "__main__":
    main()
