"""Times a request that comes only every few seconds, and what the janitor costs meanwhile.

The two sides run together and take turns, so that they meet the same machine.
"""

import argparse
import json
import statistics
import time

from contenders import MEMPOOL, STOCK
from reporting import print_table

SERVICE = """
import json, sys, time
import numpy as np

image = np.random.default_rng(0).random((1024, 1024))
for _ in sys.stdin:
    start = time.perf_counter()
    np.abs((image - image.mean(axis=0)) / 3).max()
    others = time.process_time() - time.thread_time()
    print(json.dumps([1000 * (time.perf_counter() - start), others]), flush=True)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gap", type=float, default=4, help="seconds between requests")
    parser.add_argument("--requests", type=int, default=20)
    options = parser.parse_args()
    services = {each.name: each.start("-c", SERVICE) for each in (STOCK, MEMPOOL)}
    answers: dict[str, list[list[float]]] = {name: [] for name in services}
    for _ in range(options.requests):
        for name, service in services.items():
            assert service.stdin is not None and service.stdout is not None
            time.sleep(options.gap / len(services))
            print(file=service.stdin, flush=True)
            answers[name].append(json.loads(service.stdout.readline()))
    rows = []
    for name, service in services.items():
        service.communicate()
        median = statistics.median(answer[0] for answer in answers[name])
        share = max(answers[name][-1][1], 0) / (options.gap * options.requests)
        rows.append([name, f"{median:.2f}", f"{100 * share:.2f}"])
    print_table(["", "Median request, ms", "Other threads, % of a core"], rows)


if __name__ == "__main__":
    main()
