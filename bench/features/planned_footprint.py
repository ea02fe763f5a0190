"""Compares the memory that pools and plans hold after ten calls of the same loop body, in MiB.

    python bench features planned-memory
    python tests/cuda_double/run.py bench features planned-memory    # without a GPU

On the host, the body itself runs in a new pool, so its results count too. On CUDA, which needs
CuPy, each allocator is given the body's recorded temporaries: the same sizes, in the same order.
"""

import importlib.util
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
from planned_workloads import FIXED_SHAPES, Workload
from reporting import print_table

import mempool

CALLS = 10
MIB = 2**20


def host_footprint(workload: Workload) -> int:
    step, state = workload
    with mempool.Pool() as pool:
        for call in range(CALLS):
            state = step(state)
            if call == 1:  # What the recorded calls left in the cache would go after a delay.
                pool.trim()
    return pool.stats().reserved_bytes


def cuda_footprints(lifetimes: list[mempool.Lifetime]) -> list[int]:
    import cupy

    deaths: dict[int, list[object]] = defaultdict(list)
    births = {each.lower: each for each in lifetimes}
    for each in lifetimes:
        deaths[each.upper].append(each.id)

    def sequence() -> None:
        live = {}
        for time in range(max(deaths)):
            born = births.get(time)
            if born:
                live[born.id] = cupy.cuda.alloc(born.size)
            for name in deaths.get(time + 1, ()):
                del live[name]

    def run(
        step: Callable[[], None], malloc: Callable[[int], Any], trim: Callable[[], Any]
    ) -> None:
        with cupy.cuda.using_allocator(malloc):
            for call in range(CALLS):
                step()
                if call == 1:
                    trim()

    footprints = []
    for step in (sequence, mempool.planned(sequence)):
        stock = cupy.cuda.MemoryPool()
        run(step, stock.malloc, stock.free_all_blocks)
        footprints.append(stock.total_bytes())
    for step in (sequence, mempool.planned(sequence)):
        pool = mempool.Pool("cuda")
        run(step, pool.malloc, pool.trim)
        footprints.append(pool.stats().reserved_bytes)
    return footprints


def has_cuda() -> bool:
    if importlib.util.find_spec("cupy") is None:
        return False
    import cupy

    try:
        return bool(cupy.cuda.runtime.getDeviceCount())
    except cupy.cuda.runtime.CUDARuntimeError:
        return False


def main() -> None:
    titles = ["Peak of temporaries", "Host pool", "Planned"]
    with_cuda = has_cuda()
    if with_cuda:
        titles += ["CuPy's pool", "Planned", "CUDA pool", "Planned"]
    rows = []
    for make in FIXED_SHAPES:
        figures = [host_footprint(make(np.random.default_rng(0)))]
        function, state = make(np.random.default_rng(0))
        step = mempool.planned(function)
        figures.append(host_footprint((step, state)))
        figures.insert(0, mempool.plan(step.lifetimes, time_limit=0).lower_bound)
        if with_cuda:
            figures += cuda_footprints(step.lifetimes)
        rows.append([f"`{make.__name__}`", *(f"{figure / MIB:.1f}" for figure in figures)])
    print_table(["Workload", *titles], rows)


if __name__ == "__main__":
    main()
