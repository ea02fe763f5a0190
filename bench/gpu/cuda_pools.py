"""Compares mempool's CUDA pool with CuPy's own, on a GPU or on the driver's double.

    python bench cuda pools [FOLDER]
    python tests/cuda_double/run.py bench cuda pools [FOLDER]

FOLDER holds planner instances to replay, beside seeded traces of changing shapes. A smaller
device is imitated by taking the rest of its memory first. Driver calls are counted on the double.
"""

import argparse
import contextlib
import csv
import gc
import random
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cupy
from reporting import print_table
from tqdm import tqdm

import mempool

try:
    import cuda_double
except ImportError:
    cuda_double = None

MIB, GIB, GRANULE = 1 << 20, 1 << 30, 2 << 20
POOLS: dict[str, Callable[[], Any]] = {
    "CuPy": cupy.cuda.MemoryPool,
    "mempool": lambda: mempool.Pool("cuda"),
}
GROWING_CALLS = ("cuMemAlloc", "cuMemCreate", "cuMemMap")
# In order of time: a buffer's number and its size, or 0 when it is freed.
Trace = list[tuple[int, int]]


@contextlib.contextmanager
def pool_on_device(make: Callable[[], Any], size: int | None = None) -> Iterator[Any]:
    spare = 0 if size is None else cupy.cuda.runtime.memGetInfo()[0] - size
    ballast = cupy.cuda.Memory(spare) if spare > 0 else None
    pool = make()
    yield pool
    gc.collect()  # A failure's traceback holds blocks.
    cupy.cuda.Device().synchronize()
    pool.free_all_blocks()
    del ballast


def succeeds(attempt: Callable[[], object]) -> bool:
    try:
        attempt()
    except MemoryError:
        return False
    return True


def driver_calls(action: Callable[[], object], names: tuple[str, ...] | None = None) -> str:
    if cuda_double is None:
        action()
        return "-"
    with cuda_double.counting() as calls:
        action()
    return f"{sum(count for name, count in calls.items() if not names or name in names):,}"


def large_after_small(pool: Any) -> str:
    pool.malloc(4 * GIB)
    kept = pool.malloc(GIB)
    return "succeeds" if succeeds(lambda: (kept, pool.malloc(6 * GIB))) else "fails"


def tiny_survivor(pool: Any) -> str:
    pool.malloc(512 * MIB)
    _tiny = pool.malloc(8)
    pool.free_all_blocks()
    return f"{pool.total_bytes() // MIB} MiB"


def four_streams(pool: Any) -> str:
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]
    for stream in streams:
        with stream:
            pool.malloc(256 * MIB).memset_async(0, 256 * MIB)
    return f"{pool.total_bytes() // MIB} MiB"


def ten_graphs(pool: Any) -> str:
    graphs = []
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(10):
            stream.begin_capture()
            pool.malloc(GIB).memset_async(0, GIB)
            graphs.append(stream.end_capture())
    return f"{pool.total_bytes() // MIB} MiB"


def whole_limit(pool: Any) -> str:
    pool.set_limit(6 * GIB)
    with cupy.cuda.Stream(non_blocking=True):
        succeeds(lambda: replay(pool, changing_shapes(1)))
    return "succeeds" if succeeds(lambda: pool.malloc(6 * GIB)) else "fails"


def cold_gibibyte(pool: Any) -> str:
    return driver_calls(lambda: pool.malloc(GIB))


def warm_loop(pool: Any) -> str:
    trace = changing_shapes(2, steps=3)
    for _ in range(3):
        replay(pool, trace)
    return driver_calls(lambda: [replay(pool, trace) for _ in range(5)], GROWING_CALLS)


def pinned_size() -> list[str]:
    ours = mempool.Pool("pinned")
    _held = ours.malloc(64 * MIB + 1)
    theirs = cupy.cuda.PinnedMemoryPool().malloc(64 * MIB + 1).mem.size
    return [f"{size / MIB:.0f} MiB" for size in (theirs, ours.total_bytes())]


def host_times(stream: Any) -> list[str]:
    allocators = [make().malloc for make in POOLS.values()]
    timer = timeit.Timer("alloc(4096)", globals={"alloc": cupy.cuda.alloc})
    best = [float("inf")] * len(allocators)
    with stream:
        for _ in range(40):
            for place, allocator in enumerate(allocators):
                cupy.cuda.set_allocator(allocator)
                best[place] = min(best[place], timer.timeit(10_000) * 1e5)
    return [f"{time:.0f} ns ({time / best[0]:.2f})" for time in best]


def changing_shapes(seed: int, steps: int = 30) -> Trace:
    """Training steps on batches of varying length: activations are kept for a backward pass."""
    choose, trace = random.Random(seed), []
    widths = [choose.choice([256, 1024, 4096]) for _ in range(24)]
    for _ in range(steps):
        rows = int(choose.lognormvariate(9, 0.5))
        for layer, width in enumerate(widths):
            trace += [(-1, rows * width * 8), (layer, rows * width * 4), (-1, 0)]
        for layer in reversed(range(len(widths))):
            trace += [(-1, rows * widths[layer] * 4), (layer, 0), (-1, 0)]
    return trace


def read_instance(path: Path) -> Trace:
    """Scaled, if need be, so that its peak is from 1 to 4 GiB."""
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if int(row["size"])]
    events = [(int(row["lower"]), int(row["size"]), number) for number, row in enumerate(rows)]
    events += [(int(row["upper"]), 0, number) for number, row in enumerate(rows)]
    trace = [(number, size) for _, size, number in sorted(events, key=lambda e: (e[0], e[1] > 0))]
    peak = peak_of(trace)
    scale = min(max(peak, GIB), 4 * GIB) / peak
    return [(number, size and max(1, int(size * scale))) for number, size in trace]


def peak_of(trace: Trace) -> int:
    sizes: dict[int, int] = {}
    live = peak = 0
    for number, size in trace:
        live += size - sizes.get(number, 0)
        sizes[number] = size
        peak = max(peak, live)
    return peak


def replay(pool: Any, trace: Trace) -> None:
    live = {}
    for number, size in trace:
        live[number] = pool.malloc(size) if size else None


def smallest_device(make: Callable[[], Any], trace: Trace) -> list[str]:
    """Bisects to a quarter of a percent. Success is not quite monotonic in the size."""

    calls = {}

    def completes(granules: int) -> bool:
        def counted_replay() -> None:
            calls[granules] = driver_calls(lambda: replay(pool, trace))

        with pool_on_device(make, granules * GRANULE) as pool:
            return succeeds(counted_replay)

    peak = peak_of(trace)
    low, high = (peak - 1) // GRANULE, min(2 * peak, cupy.cuda.runtime.memGetInfo()[0]) // GRANULE
    if not completes(high):
        return [f"over {high * GRANULE / peak:.2f}", "-"]
    while high - low > max(1, low // 400):
        middle = (low + high) // 2
        low, high = (low, middle) if completes(middle) else (middle, high)
    return [f"{high * GRANULE / peak:.3f}", calls[high]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="of CSVs with lower, upper and size")
    parser.add_argument("--cases-only", action="store_true", help="replay no traces")
    options = parser.parse_args()
    folder = options.folder
    print("On a GPU.\n" if cuda_double is None else "On the driver's double, not on a GPU.\n")

    rows = []
    for title, case in {
        "8 GiB device: free 4 GiB, keep 1 GiB, ask for 6 GiB": large_after_small,
        "Held for 8 bytes in a freed 512 MiB, after trimming": tiny_survivor,
        "Held after four streams use 256 MiB in turn": four_streams,
        "Held for ten graphs of 1 GiB on one stream": ten_graphs,
        "An empty pool, after use, asked for its whole limit": whole_limit,
        "Driver calls for a first array of 1 GiB": cold_gibibyte,
        "Calls that allocate or map, in a warm loop": warm_loop,
    }.items():
        rows.append([title])
        for make in POOLS.values():
            with pool_on_device(make, 8 * GIB) as pool:
                rows[-1].append(case(pool))
    rows.append(["Pinned request of 64 MiB + 1", *pinned_size()])
    rows.append(["cupy.cuda.alloc and its free", *host_times(cupy.cuda.Stream.null)])
    rows.append(["The same on a stream of its own", *host_times(cupy.cuda.Stream())])
    cupy.cuda.set_allocator(None)
    print_table(["Case", *POOLS], rows)
    if options.cases_only:
        return

    traces = {f"changing shapes {seed}": changing_shapes(seed) for seed in range(3)}
    for path in sorted(folder.rglob("*.csv")) if folder else []:
        traces[path.stem.removesuffix(".1048576")] = read_instance(path)
    print_table(
        ["Smallest device / peak live bytes", *(t for name in POOLS for t in (name, "calls"))],
        [
            [name, *(cell for make in POOLS.values() for cell in smallest_device(make, trace))]
            for name, trace in tqdm(traces.items(), leave=False)
        ],
    )


if __name__ == "__main__":
    main()
