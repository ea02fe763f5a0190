"""A service that is stopped still gives its statistics and its page, and dies by the signal."""

import os
import signal
import subprocess
import sys

import pytest

SERVICE = """
import multiprocessing, os, signal, sys, time, numpy as np
def work(ready):
    held = np.ones(2**19)
    ready.set()
    time.sleep(60)
the_services_array = np.ones(2**20)
context = multiprocessing.get_context("fork")
ready = context.Event()
context.Process(target=work, args=(ready,)).start()
ready.wait()
print(flush=True)
sum(range(10**12))  # No handler in Python could run.
"""


def test_a_service_and_its_worker_are_stopped_together(write, tmp_path):
    pytest.importorskip("plotly")
    write("service.py", SERVICE)
    (tmp_path / "temporary").mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", "mempool", "run", "--stats", "--trace=run.html", "service.py"],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "temporary")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as service:
        service.stdout.readline()
        service.terminate()  # Twice, as `timeout` does.
        os.killpg(service.pid, signal.SIGTERM)
        errors = service.communicate(timeout=60)[1]
    assert service.returncode == -signal.SIGTERM
    assert errors.count("the pool was on") == 1 and "8.00 MiB" in errors
    assert "the_services_array" in (tmp_path / "run.html").read_text()
    left = {path.name.split("-")[0] for path in tmp_path.rglob("*")}
    assert left == {"service.py", "temporary", "run.html", "run.trace.json", "run.trace.worker"}


def test_a_server_that_handles_the_signal_and_then_raises_it_again(command):
    code = """if True:
        import signal, numpy as np
        previous = signal.signal(signal.SIGTERM, lambda *_: print("shutting down", flush=True))
        signal.raise_signal(signal.SIGTERM)
        np.ones(2**20)
        signal.signal(signal.SIGTERM, previous)
        signal.raise_signal(signal.SIGTERM)
    """
    result = command("run", "--stats", "-c", code, status=-signal.SIGTERM)
    assert result.stdout == "shutting down\n" and "8.00 MiB of arrays" in result.stderr


def test_a_program_that_ignores_the_signal_goes_on(command):
    code = "from signal import *; signal(SIGTERM, SIG_IGN); raise_signal(SIGTERM); print('alive')"
    result = command("run", "--stats", "-c", code)
    assert result.stdout == "alive\n" and result.stderr.count("the pool was on") == 1


def test_the_statistics_are_not_repeated_by_a_signal_during_exit(command):
    code = (
        "import signal\nclass Late:\n def __del__(self, f=signal.raise_signal): f(15)\nx = Late()"
    )
    result = command("run", "--stats", "-c", code, status=-signal.SIGTERM)
    assert result.stderr.count("the pool was on") == 1
