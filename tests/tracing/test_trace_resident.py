"""Memory that passes through no pool, in real processes."""

import inspect
import json
import signal
import sysconfig

import numpy as np
import pytest

import mempool

MIB = 2**20
needs_gil = pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")), reason="objects come from mimalloc"
)


@pytest.fixture
def figures_of(mempool_command):
    def run(program, *options, status=0):
        mempool_command("run", "--trace=run.json", "program.py", program=program, status=status)
        return json.loads(mempool_command("report", "run.json", "--json", *options).stdout)

    return run


def mebibytes(rows):
    return {row["line"]: row["bytes"] / MIB for row in rows if row["file"].endswith("program.py")}


@pytest.mark.linux
def test_every_kind_of_memory_goes_to_its_line_though_the_job_is_killed(figures_of, tmp_path):
    (tmp_path / "data").write_bytes(bytes(128 * MIB))
    program = """
        import hashlib, mmap, os, time, numpy as np
        unwritten = np.zeros(2**27)
        objects = [str(number) for number in range(10**6)]
        blocks = [b"x" * size for size in [2000] * 2**15]
        shared = mmap.mmap(-1, 2**27); np.frombuffer(shared).fill(1)
        time.sleep(0.3)
        mapped = np.memmap("data"); hashlib.md5(mapped)
        time.sleep(1.2); os.kill(os.getpid(), 9)
    """
    figures = figures_of(program, status=-signal.SIGKILL)
    held, peak = mebibytes(figures["lines"]), figures["peak_resident_bytes"]
    assert held[2] < 4 and figures["growing"] == []
    assert [held[line] for line in (3, 4, 5, 7)] == pytest.approx([69, 64, 128, 128], rel=0.5)
    assert figures["unexplained_bytes"] < peak / 10
    parts = [figures["unexplained_bytes"], *figures["causes"].values()]
    parts += [line["bytes"] for line in figures["lines"]]
    assert sum(parts) == pytest.approx(peak, rel=0.05)


@pytest.mark.linux
def test_memory_that_is_given_back_is_released(figures_of):
    program = """
        import mmap, time, numpy as np
        first = mmap.mmap(-1, 2**27); np.frombuffer(first).fill(1)
        first.close(); time.sleep(0.1)
        second = np.ones(2**25)
        time.sleep(0.1)
    """
    held = mebibytes(figures_of(program)["lines"])
    assert held.get(2, 0) < 16 and held[4] == pytest.approx(256, rel=0.1)


@pytest.mark.linux
@needs_gil
def test_a_service_that_mostly_sleeps_is_not_told_that_sleeping_leaks(figures_of):
    program = """
        import time, numpy as np
        objects, texts, cache, text = [], [], {}, b"x" * 1000
        for turn in range(150):
            objects.append([str(number) for number in range(4000)])
            texts += [text * 40 for _ in range(4)]
            cache[turn % 20] = np.ones(2**16)
            if turn == 5: np.ones(2**24).sum()
            time.sleep(0.01)
    """
    growing = mebibytes(figures_of(program)["growing"])
    assert 8 not in growing and 6 not in growing and 7 not in growing
    assert growing[5] == pytest.approx(23, rel=0.3)
    assert growing[4] == pytest.approx(41, rel=0.3)


@pytest.mark.linux
def test_a_librarys_own_thread_works_for_the_line_that_waits_for_it(figures_of):
    program = """
        import ctypes, threading
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        libc, thread, text = ctypes.PyDLL(None), ctypes.c_ulong(), b"x" * 2**25
        def copy_on_a_thread():
            libc.pthread_create(ctypes.byref(thread), None, libc.strdup, text); libc.pthread_join(thread, None)
        copy_on_a_thread()
    """  # noqa: E501
    assert mebibytes(figures_of(program)["lines"])[5] == pytest.approx(32, rel=0.2)


def test_from_and_to_ask_what_grew_between_two_times(mempool_command, tmp_path):
    program = """
        import time, numpy as np, mempool
        early = np.ones(2**21); time.sleep(0.1)
        with mempool.span("pause"): time.sleep(0.1)
        late = np.ones(2**20); time.sleep(0.1)
    """
    mempool_command("run", "--trace=run.json", "program.py", program=program)
    pause = mempool.Trace.load(tmp_path / "run.json").nodes[1].start_ns / 1e9
    after = json.loads(mempool_command("report", "run.json", "--json", "--from", pause).stdout)
    assert mebibytes(after["growing"]) == {4: pytest.approx(8, rel=0.3)}
    table = mempool_command("report", "run.json", "--to", pause).stdout.split("Lines that grew")[1]
    assert "early =" in table.split("\n\n")[0] and "late =" not in table.split("\n\n")[0]


@pytest.mark.linux
@needs_gil
def test_a_block_that_grows_counts_its_growth(mempool_command, tmp_path):
    program = """
        def build():
            text = ""
            for _ in range(150_000):
                text += "0123456789"
                text += "abcdefghij"
        build()
    """
    mempool_command("run", "--trace=run.json", "program.py", program=program)
    host = mempool.Trace.load(tmp_path / "run.json").devices["cpu"]
    assert 2.9e6 < host.peak_bytes <= host.allocated_bytes < 8e6


def test_an_array_that_is_resized_counts_its_growth():
    with mempool.trace() as trace:
        array = np.empty(1000, np.uint8)
        for size in range(2000, 100_001, 1000):
            array.resize(size, refcheck=False)
    host = trace.devices["cpu"]
    assert (host.allocation_count, host.allocated_bytes, host.final_bytes) == (1, 100_000, 100_000)


def test_a_thread_without_the_gil_may_allocate_at_a_new_line(figures_of):
    """Free-threaded Python 3.14 crashes if it is asked for the line."""
    program = """
        import threading, numpy as np
        def sort(): np.sort(np.random.default_rng(0).random(2**20), kind="stable")
        threads = [threading.Thread(target=sort) for _ in range(2)]
        [thread.start() for thread in threads], sort(), [thread.join() for thread in threads]
    """
    assert mebibytes(figures_of(program)["lines"])[2] >= 12


def test_lines_are_numbered_as_python_numbers_them():
    gaps = [0, 1, 2, 3, 40, 200, 5000]
    calls = "".join("\n" * gap + f"    note({' ' * gap}\n note(0),\n1)\n" for gap in gaps)
    source = f"def run():\n  for _ in 'ab':\n{calls}"
    expected, names = set(), {}

    def note(*arguments):
        expected.add(inspect.currentframe().f_back.f_lineno)
        np.empty(1)

    exec(compile(source, "numbered.py", "exec"), {"note": note}, names)
    with mempool.trace() as trace:
        names["run"]()
    assert {frame.line for frame in trace._data.frames if frame.file == "numbered.py"} == expected
    assert len(expected) == 2 * len(gaps)
