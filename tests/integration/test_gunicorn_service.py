"""A real server under `mempool run`, with Prometheus metrics, --stats and --trace."""

import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import pytest

import mempool

pytest.importorskip("gunicorn")
parser = pytest.importorskip("prometheus_client.parser")

APP = """
import numpy as np, prometheus_client, mempool.prometheus
prometheus_client.REGISTRY.register(mempool.prometheus.Collector())
metrics, kept = prometheus_client.make_wsgi_app(), []
for _ in range(5000):
    np.empty(1)

def app(environ, start_response):
    kept.append(np.ones(2**20))
    return metrics(environ, start_response)
"""

LEAKY_APP = """import numpy as np
table, kept = np.ones(2**23), []
def app(environ, start_response):
    kept.append([str(number) for number in range(5000)])
    start_response("200 OK", [])
    return [b""]
"""


@pytest.mark.linux
def test_workers_report_their_own_figures(tmp_path):
    (tmp_path / "service.py").write_text(APP)
    run = [
        sys.executable,
        "-m",
        "mempool",
        "run",
        "--stats",
        "--trace",
        "run.json",
        "-m",
        "gunicorn",
    ]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        # Each worker is replaced after one request, so every answer comes from another.
        options = ["--preload", "-w2", "--max-requests=1", f"--bind=fd://{listener.fileno()}"]
        with subprocess.Popen(
            [*run, *options, "service:app"],
            cwd=tmp_path,
            env={"HOME": str(tmp_path)},
            pass_fds=[listener.fileno()],
            stderr=subprocess.PIPE,
            text=True,
        ) as server:
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
                pages = [build_opener(ProxyHandler({})).open(url, timeout=60).read() for _ in "ab"]
            finally:
                server.terminate()
            errors = server.communicate(timeout=60)[1]
    pids = set()
    for page in pages:
        families = parser.text_string_to_metric_families(page.decode())
        samples = {sample.name: sample for family in families for sample in family.samples}
        assert 2**23 <= samples["mempool_array_bytes"].value < 2**23 + 2**20
        assert samples["mempool_allocations_total"].value < 100
        assert samples["mempool_resident_bytes"].value > 2**23
        pids.add(samples["mempool_array_bytes"].labels["pid"])
    rows = errors.split("for each process\n")[1].splitlines()
    assert server.returncode == 0 and len(pids) == 2 and pids < {row.split()[0] for row in rows}
    workers = mempool.Trace.load(tmp_path / "run.json").workers
    assert sum(each.nodes[0].peak_live_bytes >= 2**23 for each in workers) == 2


@pytest.mark.linux
def test_a_leak_in_every_worker_is_said_once_and_first_though_they_end_idle(tmp_path):
    (tmp_path / "service.py").write_text(LEAKY_APP)
    run = [
        sys.executable,
        "-m",
        "mempool",
        "run",
        "--trace",
        "run.json",
        "-m",
        "gunicorn",
        "--preload",
    ]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [*run, "-w2", f"--bind=fd://{listener.fileno()}", "service:app"]
        with subprocess.Popen(
            command, cwd=tmp_path, env={"HOME": str(tmp_path)}, pass_fds=[listener.fileno()]
        ) as server:
            try:
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
                opener = build_opener(ProxyHandler({}))
                with ThreadPoolExecutor(4) as clients:
                    list(clients.map(lambda _: opener.open(url, timeout=60).read(), range(800)))
                time.sleep(1.5)
            finally:
                server.terminate()
    text = str(mempool.Trace.load(tmp_path / "run.json"))
    assert text.splitlines()[1].startswith("resident memory of 3 processes")
    advice = " ".join(text.split("Advice\n")[1].split("\n\n")[0].split())
    assert "service.py:4 keeps growing in 2 of 3 processes" in advice.split(" - ")[0]
    assert advice.count("service.py:4") == 1
