"""What malloc has free goes back, at little cost, whoever it was that freed it."""

import os
import platform
import subprocess
import sys
import textwrap

import pytest

pytestmark = [
    pytest.mark.linux,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="trims glibc's heaps"),
]
PRELUDE = """
import os, resource, sys, threading, time
from concurrent.futures import ThreadPoolExecutor

MIB = 1 << 20
if sys.argv[1] == "install":
    import mempool
    mempool.install()

def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

def janitors():
    tasks = [f"/proc/self/task/{task}/comm" for task in os.listdir("/proc/self/task")]
    try:
        return sum(open(task).read() == "mempool\\n" for task in tasks)
    except OSError:  # A thread has just ended.
        return janitors()

def burst(mebibytes=100):
    # The survivors keep the heap from shrinking by itself.
    return [b"x" * size for size in [2000] * (500 * mebibytes)][::-500]

def wait_until(condition, meanwhile=lambda: None):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, (resident() - start) / MIB
        meanwhile()
        time.sleep(0.05)

def is_lean():
    return resident() < start + 15 * MIB

start = resident()
"""
both_ways = pytest.mark.parametrize("way", ["run", "install"])


def run(way, code):
    launcher = ["-m", "mempool", "run"] if way == "run" else []
    command = [sys.executable, *launcher, "-c", PRELUDE + textwrap.dedent(code), way]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")


@both_ways
def test_small_blocks_go_back_and_then_the_thread_ends(way):
    code = """
        kept = burst()
        assert not is_lean() and janitors() == 1
        time.sleep(3.5)  # Looking is traffic too.
        wait_until(lambda: is_lean() and not janitors())
        assert set(kept) == {b"x" * 2000}
    """
    run(way, code)


@both_ways
def test_a_forked_worker_returns_its_own(way):
    code = """
        burst(30)
        if os.fork() == 0:
            kept = burst()
            assert not is_lean()
            wait_until(is_lean)
            os._exit(0)
        assert os.wait()[1] == 0
    """
    run(way, code)


def test_a_parent_returns_its_own_before_it_forks():
    code = """
        kept = burst()
        assert not is_lean()
        if os.fork() == 0:
            os._exit(not is_lean())
        assert os.wait()[1] == 0 and is_lean()
    """
    run("run", code)


@both_ways
def test_the_main_thread_may_be_blocked_throughout(way):
    code = """
        def serve():
            kept = burst()
            assert not is_lean()
            wait_until(is_lean)

        ThreadPoolExecutor(1).submit(serve).result()
    """
    run(way, code)


def test_the_tops_of_other_threads_heaps_go_back():
    code = """
        import ctypes

        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        libc.free(libc.malloc(30 * MIB))  # From now on glibc leaves tops of up to 60 MiB.
        together = threading.Barrier(2)

        def serve(_):
            for _ in range(2):
                blocks = [ctypes.memset(libc.malloc(20_000), 1, 20_000) for _ in range(1500)]
                together.wait()
                while blocks:
                    libc.free(blocks.pop())

        workers = ThreadPoolExecutor(2)
        list(workers.map(serve, range(2)))
        wait_until(is_lean)
    """
    run("run", code)


def test_a_process_that_is_never_quiet_returns_it_too():
    code = """
        kept = burst()
        assert not is_lean()
        wait_until(is_lean, meanwhile=lambda: burst(1))
        assert janitors() == 1
    """
    run("run", code)


@both_ways
def test_a_process_that_never_grows_starts_no_thread(way):
    code = """
        for _ in range(200):
            burst(2), bytes(MIB)
            assert not janitors()
    """
    run(way, code)


def test_a_cache_that_is_soon_wanted_again_learns_to_stay():
    code = """
        import numpy as np

        reused = []
        for _ in range(5):
            time.sleep(3.6 * bool(reused))
            before = resident()
            total = (np.ones(4 * MIB) * 2).sum()
            reused.append(resident() < before + 16 * MIB)
        assert not reused[1] and reused[-1], reused
    """
    run("run", code)
