"""`mempool run --trace`, however the program ends."""

import signal
import subprocess
import sys

import pytest

import mempool

TRACED = ("run", "--trace", "run.json", "program.py")


def test_the_users_line_comes_before_library_frames(mempool_command):
    program = """
        import os, sys
        assert "numpy" not in sys.modules
        import numpy as np
        def build():
            return np.ones((2048, 2048))
        kept = build()
        os.chdir("/")
    """
    assert mempool_command(*TRACED, program=program).stderr == ""
    lines = mempool_command("report", "run.json").stdout.splitlines()
    first = lines.index("Lines holding the peak (host memory)") + 2
    assert "MiB" in lines[first] and lines[first].endswith(" program.py:5 in build")
    assert lines[first + 1].strip() == "return np.ones((2048, 2048))"
    assert lines[first + 2].strip().startswith("via numpy/")


@pytest.mark.parametrize(
    ("ending", "status", "error"),
    [
        ("kept += [np.empty(2**20, 'u1') for _ in range(99)]", 1, "MemoryError"),
        ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT, "KeyboardInterrupt"),
        ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM, "SIGTERM"),
        ("raise SystemExit(7)", 7, None),
    ],
)
def test_the_trace_survives_the_ending(mempool_command, tmp_path, ending, status, error):
    program = f"""
        import signal, numpy as np, mempool
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with mempool.span("work"):
            kept = [np.empty(2**20, "u1")]
            {ending}
    """
    mempool_command("run", "--limit=8MiB", *TRACED[1:], program=program, status=status)
    trace = mempool.Trace.load(tmp_path / "run.json")
    root, work = trace.nodes
    assert root.error == error and work.residual_bytes >= 2**20
    assert ("was refused 1.00 MiB" in " ".join(str(trace).split())) == (error == "MemoryError")


def test_the_trace_survives_running_out_of_addresses(mempool_command, tmp_path):
    program = """
        import resource, numpy as np
        kept = [np.empty(2**20, "u1")]
        with open("/proc/self/statm") as file:
            mapped = int(file.read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 2**25, resource.RLIM_INFINITY))
        while True:
            kept.append(bytes(4000))
    """
    mempool_command(*TRACED, program=program, status=1)
    assert mempool.Trace.load(tmp_path / "run.json").nodes[0].error == "MemoryError"


def test_children_keep_to_their_own_files_and_may_trace_for_themselves(mempool_command, tmp_path):
    program = """
        import os, signal, subprocess, sys, threading, numpy as np, mempool
        stop = threading.Event()
        def parse():
            while not stop.is_set():
                np.fromstring("1 " * 9000, sep=" ")
        thread = threading.Thread(target=parse)
        thread.start()
        for _ in range(10):
            with mempool.span("fork"):
                child = os.fork()
            if not child:
                with mempool.trace() as trace:
                    np.empty(2**26, "u1")
                assert trace.nodes[0].peak_live_bytes == 2**26
                assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
        stop.set()
        thread.join()
        if not os.fork():
            sys.exit()
        os.wait()
        subprocess.run([sys.executable, "-c", "pass"], check=True)
    """
    mempool_command(*TRACED, program=program)
    trace = mempool.Trace.load(tmp_path / "run.json")
    assert len(trace.nodes) == 11 and trace.devices["cpu"].peak_bytes < 2**26


def test_daemon_threads_may_still_be_allocating_at_exit(mempool_command, tmp_path):
    program = """
        import threading, numpy as np, mempool
        started = threading.Event()
        def spin():
            while True:
                with mempool.span("spin") as span:
                    span.attach("x", np.empty(100))
                started.set()
        threading.Thread(target=spin, daemon=True).start()
        started.wait()
    """
    assert mempool_command(*TRACED, program=program).stderr == ""
    assert mempool.Trace.load(tmp_path / "run.json").nodes[1].allocated_bytes == 800


def test_a_program_without_arrays_gives_an_empty_report(mempool_command):
    mempool_command("run", "--arrays-only", "--trace=run.json", "-c", "pass")
    assert "No arrays were allocated" in mempool_command("report", "run.json").stdout


@pytest.mark.parametrize(
    ("path", "cause"),
    [("absent/run.json", "does not exist"), (".", "is a folder"), ("program.py", "needs a file")],
)
def test_a_bad_destination_is_refused_before_the_program_runs(mempool_command, path, cause):
    result = mempool_command("run", "--trace", path, "program.py", program="print(1)", status=2)
    assert cause in result.stderr and result.stdout == ""


@pytest.mark.parametrize(("content", "mode"), [(b"\x7fELF", 0o755), (b"#!/bin/sh", 0o644)])
def test_a_program_is_not_taken_for_the_destination(mempool_command, tmp_path, content, mode):
    (tmp_path / "tool").touch(mode)
    (tmp_path / "tool").write_bytes(content)
    result = mempool_command("run", "--trace", "./tool", "program.py", program="", status=2)
    assert "needs a file" in result.stderr and (tmp_path / "tool").read_bytes() == content


@pytest.mark.linux
def test_standard_output_may_be_a_file(tmp_path):
    with open(tmp_path / "run.json", "wb") as file:
        command = [sys.executable, "-m", "mempool", "run", "--trace", "/dev/stdout", "-c", "pass"]
        subprocess.run(command, stdout=file, check=True)
    assert mempool.Trace.load(tmp_path / "run.json").complete
    assert len(list(tmp_path.iterdir())) == 1


def test_a_full_disk_is_not_reported_as_a_run_without_arrays(mempool_command):
    program = """
        import os, resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        import numpy as np
        kept = np.ones(2**20)
        os.kill(os.getpid(), 9)
    """
    mempool_command(*TRACED, program=program, status=-signal.SIGKILL)
    text = " ".join(mempool_command("report", "run.json").stdout.split())
    assert "No arrays" not in text and "This trace is incomplete" in text


def test_a_checkpoint_that_cannot_be_replaced_says_why(mempool_command):
    program = """
        import os, resource, time
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        kept = b"x" * 2**25
        time.sleep(0.6)
    """
    assert "cannot write the trace" in mempool_command(*TRACED, program=program).stderr
    text = " ".join(mempool_command("report", "run.json").stdout.split())
    assert "could not be written after" in text and "(File too large)" in text


@pytest.mark.linux
def test_a_trace_needs_few_addresses(mempool_command):
    program = """
        import time
        kept = [bytes(100) + b"x" for _ in range(10**5)]
        time.sleep(0.6)
        print(open("/proc/self/status").read().split("VmSize:")[1].split()[0])
    """
    plain = int(mempool_command("run", "program.py", program=program).stdout)
    assert int(mempool_command(*TRACED).stdout) - plain < 16 * 1024


def test_a_killed_run_leaves_neither_an_empty_page_nor_an_old_one(mempool_command, tmp_path):
    pytest.importorskip("plotly")
    (tmp_path / "run.html").write_text("an earlier run's")
    mempool_command(
        "run", "--trace=run.html", "-c", "import os; os.kill(os.getpid(), 9)", status=-9
    )
    assert not (tmp_path / "run.html").exists()
    assert "incomplete" in mempool_command("report", "run.html").stdout
