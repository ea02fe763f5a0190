"""Traces of the whole process: native blocks, kills, and workers."""

import json
import os
import signal
import subprocess
import sys

import pytest

import mempool
from mempool import _trace_files

TRACED = ("run", "--trace", "run.json", "program.py")
MIB = 2**20


def report(mempool_command):
    return json.loads(mempool_command("report", "run.json", "--json").stdout)


def holders(figures):
    """The whole mebibytes of each line's blocks, written or not."""
    sizes = {
        line["line"]: line["bytes"] - line["estimated_bytes"] + line["unwritten_bytes"]
        for line in figures["lines"]
    }
    return {line: nbytes // MIB for line, nbytes in sizes.items() if nbytes >= 4 * MIB}


@pytest.mark.linux
def test_native_blocks_go_to_their_line_and_span_with_or_without_the_gil(mempool_command, tmp_path):
    program = """
        import ctypes, threading, numpy as np, mempool; from ctypes import *
        malloc = ctypes.CDLL(None).malloc  # which drops the GIL, unlike a PYFUNCTYPE
        array = np.ones(2**20)
        ctypes.memset(PYFUNCTYPE(c_void_p)(("malloc", pythonapi))(2**24), 1, 2**24)
        with mempool.span("work"):
            malloc(2**25)
        thread = threading.Thread(target=lambda: malloc(2**26))
        thread.start(), thread.join()
        for _ in range(50):
            bytearray(2**20)
        last = b'x' * 3 * 2**20
    """
    mempool_command(*TRACED, program=program)
    figures = report(mempool_command)
    assert holders(figures) == {7: 64, 6: 32, 4: 16, 3: 8} and figures["complete"]
    assert 120 * MIB < figures["peak_bytes"] < 125 * MIB
    assert 24 * MIB < figures["peak_resident_bytes"] < 100 * MIB
    assert mempool.Trace.load(tmp_path / "run.json").nodes[1].allocated_bytes == 2**25


def test_code_that_takes_the_address_of_dead_code_keeps_its_own_name():
    import numpy as np

    with mempool.trace() as trace:
        kept = [eval(compile("e(9)", f"cell{n}", "eval"), {"e": np.empty}) for n in range(200)]
    assert sum(frame.file.startswith("cell") for frame in trace._data.frames) == len(kept)


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        # A call that keeps the GIL, so that only C could have written the file.
        ("ctypes.PyDLL(None).system(b'sleep 1; kill -KILL $PPID')", -signal.SIGKILL),
        ("ctypes.PyDLL(None).system(b'sleep 1; kill -SEGV $PPID')", -signal.SIGSEGV),
        ("ctypes.PyDLL(None).system(b'kill -TERM $PPID; exec sleep 2 >&- 2>&-')", -signal.SIGTERM),
        ("os.execlp('true', 'true')", 0),
    ],
)
def test_the_trace_outlives_a_sudden_end(mempool_command, ending, status):
    program = f"""
        import ctypes, os, numpy as np
        os.closerange(3, 100)
        kept = np.ones(2**19)
        {ending}
    """
    mempool_command(*TRACED, program=program, status=status)
    figures = report(mempool_command)
    assert holders(figures) == {3: 4} and not figures["complete"]
    text = mempool_command("report", "run.json").stdout
    assert "incomplete" in text and "kept = np.ones(2**19)" in text


def test_sigterm_does_not_wait_for_a_long_call(tmp_path):
    code = "print(flush=True); sum(range(10**12))"
    command = [sys.executable, "-m", "mempool", *TRACED[:3], "-c", code]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            process.terminate()
            assert process.wait(30) == -signal.SIGTERM
        finally:
            process.kill()


def test_one_report_covers_the_workers_and_no_earlier_run(mempool_command, tmp_path):
    program = """
        import multiprocessing, os, time, numpy as np
        def work(together, is_killed):
            kept = np.ones(2**20)
            together.wait()
            if is_killed:
                time.sleep(1), os.kill(os.getpid(), 9)
        if __name__ == "__main__":
            inherited = np.ones(2**19)
            fork, spawn = map(multiprocessing.get_context, ("fork", "spawn"))
            together = spawn.Barrier(2)
            workers = [c.Process(target=work, args=(together, c is spawn)) for c in (fork, spawn)]
            [worker.start() for worker in workers], [worker.join() for worker in workers]
    """
    mempool_command(*TRACED, program=program)
    figures = report(mempool_command)
    assert holders(figures) == {3: 16, 8: 4} and figures["peak_bytes"] >= 20 * MIB
    assert [each["complete"] for each in figures["processes"]] == [True, True, False]
    assert holders(figures["processes"][1]) == {3: 8} and not figures["complete"]
    text = mempool_command("report", "run.json").stdout
    assert f"worker {figures['processes'][2]['pid']} is incomplete" in text

    stale = next(tmp_path.glob("run.worker-*.json"))
    content = stale.read_bytes()
    mempool_command(*TRACED[:3], "true")
    assert "empty" in mempool_command("report", "run.json", status=2).stderr and not stale.exists()
    mempool_command(*TRACED[:3], "-c", "pass")
    stale.write_bytes(content)
    assert len(report(mempool_command)["processes"]) == 1


def test_a_process_killed_while_it_saves_has_still_ended_in_good_order(mempool_command):
    program = """
        import os, numpy as np
        kept = np.ones(2**19)
        os.replace = lambda *paths: os.kill(os.getpid(), 9)
    """
    mempool_command(*TRACED, program=program, status=-signal.SIGKILL)
    figures = report(mempool_command)
    assert figures["complete"] and holders(figures) == {2: 4}


def test_the_files_of_replaced_workers_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(_trace_files, "MOST_WORKER_FILES", 2)
    for age, pid in enumerate([10**8 + 1, 10**8 + 2, 10**8 + 3, os.getpid()]):
        path = tmp_path / f"run.worker-{pid}.json"
        path.touch()
        os.utime(path, (0, 1000 - age))
    name = _trace_files.new_worker_file(str(tmp_path / "run.json"))
    assert name.endswith(f"worker-{os.getpid()}-2.json")
    left = _trace_files.worker_files(tmp_path / "run.json").values()
    assert sorted(left) == [os.getpid(), 10**8 + 1, 10**8 + 2]


def test_tiny_arrays_are_sampled_but_their_totals_are_exact(mempool_command, tmp_path):
    program = """
        import sys, numpy as np
        kept = []
        for _ in range(int(sys.argv[1])):
            np.empty(3)
            kept.append(np.empty(100))
    """
    counts = []
    for turns in 1, 200_001:
        mempool_command("run", "--arrays-only", *TRACED[1:], turns, program=program)
        counts.append(mempool.Trace.load(tmp_path / "run.json").devices["cpu"].allocation_count)
    assert counts[1] - counts[0] == 400_000
    line = report(mempool_command)["lines"][0]
    assert line["bytes"] - line["estimated_bytes"] == pytest.approx(200_000 * 800, rel=0.02)
    assert "by sampling" in mempool_command("report", "run.json").stdout


def test_an_error_that_was_caught_is_no_crash(mempool_command, tmp_path):
    program = """
        import sys
        def as_pytest_does():
            try:
                assert False
            except AssertionError as error:
                sys.last_value, sys.last_traceback = error, error.__traceback__
        as_pytest_does()
        sys.exit(1)
    """
    assert mempool_command(*TRACED, program=program, status=1).stderr == ""
    assert mempool.Trace.load(tmp_path / "run.json").nodes[0].error is None


def test_a_page_is_written_if_one_is_named(mempool_command, tmp_path):
    pytest.importorskip("plotly")
    mempool_command("run", "--trace", "out.html", "-c", "pass")
    assert (tmp_path / "out.html").read_text().startswith("<!doctype html>")
    assert mempool.Trace.load(tmp_path / "out.trace.json").complete
    assert json.loads(mempool_command("report", "out.html", "--json").stdout)["complete"]
    (tmp_path / "out.trace.json").unlink()
    assert "is a page" in mempool_command("report", "out.html", status=2).stderr


@pytest.mark.parametrize(
    "before", ["{python} -c pass; {python}", "{python} -c 'import os, sys; {become}' {python}"]
)
def test_the_page_covers_pythons_that_follow_the_first(mempool_command, tmp_path, before):
    pytest.importorskip("plotly")
    start = before.format(python=sys.executable, become="os.execv(sys.argv[1], sys.argv[1:])")
    program = "import numpy as np; the_last_array = np.ones(2**20)"
    mempool_command(
        "run", "--trace", "out.html", "sh", "-c", f"{start} program.py", program=program
    )
    assert "the_last_array" in (tmp_path / "out.html").read_text()


def test_neither_a_command_nor_our_own_report_passes_for_a_worker(mempool_command):
    program = """
        import os, subprocess, sys
        subprocess.run(["sleep", "0.7"], preexec_fn=os.setpgrp)
        subprocess.run([sys.executable, "-m", "mempool", "report", "run.json"], check=True)
    """
    mempool_command(*TRACED, program=program)
    figures = report(mempool_command)
    assert figures["complete"] and len(figures["processes"]) == 1


def test_events_need_no_gil_once_a_subinterpreter_exists(mempool_command):
    module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    pytest.importorskip(module)
    program = f"""
        import {module} as interpreters, numpy as np
        other = interpreters.create()
        interpreters.run_string(other, "block = bytearray(2**20)")
        parsed = np.fromstring("1 " * 2**19, sep=" ")
        interpreters.destroy(other)
    """
    mempool_command(*TRACED, program=program)
    assert 4 in holders(report(mempool_command))
