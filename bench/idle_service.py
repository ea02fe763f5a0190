"""What a threaded NumPy service holds once its requests have stopped, under each allocator.

    python bench/idle_service.py [--idle SECONDS] [--rounds N]

Eight threads answer requests of 1 to 16 MiB, and each request leaves a small summary behind, as a
cache or a log would. The threads then stay, with nothing to do. Figures are medians.
"""

import argparse
import json
import statistics

from contenders import MEMPOOL, STOCK, peers, print_table

SERVICE = """
import json, sys, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np

def mebibytes(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0]) / 1024

def answer(seed):
    random = np.random.default_rng(seed)
    image = random.random((int(random.integers(128, 2048)), 1024))
    scaled = (image - image.mean(axis=0)) / image.std(axis=0)
    return np.abs(scaled).max(axis=0)[:256].copy()

threads = ThreadPoolExecutor(8)
kept = list(threads.map(answer, range(120)))
time.sleep(float(sys.argv[1]))
print(json.dumps([mebibytes("VmHWM:"), mebibytes("VmRSS:")]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure an idle service's resident memory.")
    parser.add_argument("--idle", default="12", metavar="SECONDS")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    contenders = [STOCK, *peers(), MEMPOOL]
    results: dict[str, list[list[float]]] = {contender.name: [] for contender in contenders}
    for _ in range(options.rounds):
        # No time is measured, so the services may overlap.
        services = {each.name: each.start("-c", SERVICE, options.idle) for each in contenders}
        for name, service in services.items():
            results[name].append(json.loads(service.communicate()[0]))
    rows = [
        [name, *(f"{statistics.median(column):.0f}" for column in zip(*runs, strict=True))]
        for name, runs in results.items()
    ]
    print_table(["allocator", "peak, MiB", "idle, MiB"], rows)


if __name__ == "__main__":
    main()
