"""Draws a web service's memory over time under each allocator, and gives its latency.

FastAPI serves bursts of requests, on uvicorn and on gunicorn with two forked workers. Memory is the
proportional set size of all its processes. Figures are medians of the rounds, and the picture shows
the last round.
"""

import argparse
import json
import random
import socket
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import psutil
from contenders import MEMPOOL, STOCK, Contender, lean_jemalloc, peers
from reporting import RESULTS, print_table
from tqdm import tqdm

SERVERS = {
    "uvicorn": "-m uvicorn services.service_app:app --port {} --log-level error",
    "gunicorn": "-m gunicorn services.service_app:app --bind 127.0.0.1:{} --log-level error "
    "--preload --workers 2 --worker-class uvicorn.workers.UvicornWorker",
}
# Requests, how many of them at once, and the seconds of quiet that follow.
BURSTS = [(300, 64, 6), (150, 8, 1), (300, 64, 12)]


@dataclass
class Run:
    seconds: list[float] = field(default_factory=list)
    mebibytes: list[float] = field(default_factory=list)
    latencies: list[float] = field(default_factory=list)

    def figures(self) -> list[float]:
        percentiles = statistics.quantiles(self.latencies, n=100)
        return [max(self.mebibytes), self.mebibytes[-1], percentiles[49], percentiles[98]]


def make_requests() -> list[tuple[str, bytes]]:
    rng = random.Random(0)
    requests = []
    for _ in range(12):
        batch = ["a word, " * rng.randrange(100, 2500) for _ in range(rng.randrange(30, 300))]
        requests.append(("/documents", json.dumps(batch).encode()))
        requests.append(("/image", rng.randbytes(1024 * rng.randrange(200, 1500))))
    return requests


def send(port: int, request: tuple[str, bytes | None]) -> float:
    """Return the milliseconds until the answer."""
    path, body = request
    connection = HTTPConnection("127.0.0.1", port)
    start = time.perf_counter()
    try:
        connection.request("POST" if body else "GET", path, body)
        response = connection.getresponse()
        response.read()
    finally:
        connection.close()
    if response.status != 200:
        raise RuntimeError(f"{path} answered {response.status}")
    return 1000 * (time.perf_counter() - start)


def wait_for_service(port: int) -> None:
    for _ in range(300):
        try:
            send(port, ("/worker", None))
            return
        except ConnectionError:
            time.sleep(0.1)
    raise RuntimeError("the service did not start")


def sample_memory(root: psutil.Process, run: Run, stop: threading.Event) -> None:
    processes = [root, *root.children(recursive=True)]
    start = time.monotonic()
    while not stop.wait(0.2):
        run.seconds.append(time.monotonic() - start)
        run.mebibytes.append(sum(each.memory_full_info().pss for each in processes) / 2**20)


def measure(server: str, contender: Contender, requests: list[tuple[str, bytes]]) -> Run:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    run, stop, rng = Run(), threading.Event(), random.Random(1)
    with contender.start(*SERVERS[server].format(port).split()) as service:
        try:
            wait_for_service(port)
            time.sleep(0.5)
            arguments = (psutil.Process(service.pid), run, stop)
            threading.Thread(target=sample_memory, args=arguments).start()
            time.sleep(0.5)
            for count, at_once, quiet in BURSTS:
                with ThreadPoolExecutor(at_once) as clients:
                    run.latencies += clients.map(
                        partial(send, port), rng.choices(requests, k=count)
                    )
                time.sleep(quiet)
        finally:
            stop.set()
            time.sleep(0.1)
            service.terminate()
    return run


def draw(runs: dict[str, dict[str, list[Run]]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    panels = figure.subplots(1, len(runs), sharey=True)
    for axes, (server, by_allocator) in zip(panels, runs.items(), strict=True):
        for name, (*_, last) in by_allocator.items():
            style = {"color": "black", "linewidth": 2} if name == MEMPOOL.name else {}
            axes.plot(last.seconds, last.mebibytes, label=name, **style)
        axes.set(title=f"FastAPI on {server}", xlabel="seconds")
    panels[0].set(ylabel="MiB", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    tcmalloc = [each for each in peers() if each.name == "tcmalloc"]
    contenders = [STOCK, lean_jemalloc(), *tcmalloc, MEMPOOL]
    requests = make_requests()
    runs: dict[str, dict[str, list[Run]]] = {
        server: {each.name: [] for each in contenders} for server in SERVERS
    }
    for server in tqdm([*SERVERS] * options.rounds, disable=None):
        for each in random.sample(contenders, len(contenders)):
            runs[server][each.name].append(measure(server, each, requests))
    for server, by_allocator in runs.items():
        rows = []
        for name, rounds in by_allocator.items():
            columns = zip(*(run.figures() for run in rounds), strict=True)
            rows.append([name, *(f"{statistics.median(column):.0f}" for column in columns)])
        print_table([server, "Peak MiB", "At rest MiB", "Median ms", "99th percentile ms"], rows)
    RESULTS.mkdir(exist_ok=True)
    draw(runs, RESULTS / "services.png")
    print(f"Wrote services.png in {RESULTS}", file=sys.stderr)


if __name__ == "__main__":
    main()
