"""Times a Dask array job on two worker processes, and reads their RSS afterwards."""

import argparse
import os
import statistics
import time

import dask
import dask.array as da
import psutil
from contenders import ONE_THREAD
from distributed import Client, LocalCluster
from reporting import print_table
from tqdm import tqdm

import mempool.dask

# Dask's nanny sets MALLOC_TRIM_THRESHOLD_ to 65536 unless told otherwise.
TRIM_THRESHOLDS = {
    "stock": None,
    "MALLOC_TRIM_THRESHOLD_ (Dask's default)": 65536,
    "mempool": 65536,
}
IDLE_SECONDS = 6


def resident_mib(client: Client) -> float:
    return sum(client.run(lambda: psutil.Process().memory_info().rss).values()) / 2**20


def measure(name: str) -> tuple[float, float, float, float]:
    os.environ.pop("MALLOC_TRIM_THRESHOLD_", None)  # An earlier nanny leaves it set.
    variables = {**ONE_THREAD, "MALLOC_TRIM_THRESHOLD_": TRIM_THRESHOLDS[name]}
    with (
        dask.config.set({"distributed.nanny.pre-spawn-environ": variables}),
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0") as cluster,
        Client(cluster) as client,
    ):
        if name == "mempool":
            client.register_plugin(mempool.dask.MempoolPlugin())
        da.ones(100, chunks=10).sum().compute()
        x = da.random.default_rng(0).random((10_000, 10_000), chunks=1000)
        start = time.perf_counter()
        checksum = da.sqrt((x - x.mean(axis=0)) ** 2 + 3 * x + 1).std(axis=1).sum().compute()
        seconds, after = time.perf_counter() - start, resident_mib(client)
        time.sleep(IDLE_SECONDS)
        return seconds, after, resident_mib(client), checksum


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    turns = list(TRIM_THRESHOLDS) * parser.parse_args().rounds
    samples = [(name, measure(name)) for name in tqdm(turns, leave=False)]
    if len({figures[-1] for _, figures in samples}) != 1:
        raise SystemExit("the results differ")
    rows = []
    for name in TRIM_THRESHOLDS:
        columns = zip(*(figures for each, figures in samples if each == name), strict=True)
        seconds, after, idle, _ = map(statistics.median, columns)
        rows.append([name, f"{seconds:.2f}", f"{after:.0f}", f"{idle:.0f}"])
    print_table(["Workers", "Seconds", "MiB at the end", f"MiB {IDLE_SECONDS} s later"], rows)


if __name__ == "__main__":
    main()
