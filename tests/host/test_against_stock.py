"""Programs of arrays and malloc blocks hold no more under `mempool run` than without."""

import platform
import subprocess
import sys
import textwrap

import pytest

pytestmark = [
    pytest.mark.linux,
    pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the yardstick is glibc"),
]
PRELUDE = """
import ctypes, resource, time
import numpy as np

KIB, MIB = 1 << 10, 1 << 20
libc = ctypes.CDLL(None)
libc.malloc.restype = libc.calloc.restype = ctypes.c_void_p
libc.free.argtypes = [ctypes.c_void_p]

def filled(size):
    return np.ones(size, "uint8")

def written(size, part):
    array = np.empty(size, "uint8")
    array[part] = 1
    return array

def small_blocks(mebibytes):
    blocks = []
    for _ in range(mebibytes):
        blocks += [ctypes.memset(libc.malloc(4 * KIB), 1, 4 * KIB) for _ in range(256)]
        time.sleep(0.005)
    return blocks

def gradually(size, count):
    # Slow enough for the janitor to trim malloc's heap meanwhile, even on a busy machine.
    arrays = []
    for _ in range(count):
        arrays.append(filled(size))
        time.sleep(0.005 * size / MIB)
    return arrays

def report(field):
    print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith(field)))
"""
PROGRAMS = {
    "arrays fill the small gaps in malloc's heap": """
        blocks = small_blocks(100)
        for number, block in enumerate(blocks):
            if number % 25:
                libc.free(block)
        arrays = gradually(30 * KIB, 3000)
        report("VmHWM")
    """,
    "arrays take over malloc's thinly written heap": """
        sizes = np.random.default_rng(0).integers(20 * KIB, 30 * KIB, 20_000).tolist()
        blocks = [libc.malloc(size) for size in sizes]
        for block in sorted(blocks)[:-1]:
            libc.free(block)
        arrays = [filled(100 * KIB) for _ in range(5000)]
        report("VmHWM")
    """,
    "malloc takes over what it would have kept": """
        filled(30 * MIB)
        [filled(28 * MIB) for _ in range(2)]
        blocks = small_blocks(100)
        report("VmHWM")
    """,
    "arrays and malloc take turns": """
        filled(100 * MIB)
        for block in sorted(small_blocks(100))[:-1]:
            libc.free(block)
        arrays = gradually(5 * MIB, 20)
        report("VmHWM")
    """,
    "larger arrays take over from tiny ones": """
        survivors = [filled(2 * KIB) for _ in range(50_000)][::30]
        arrays = [filled(12 * KIB) for _ in range(8000)]
        report("VmHWM")
    """,
    "malloc takes over from tiny arrays": """
        survivors = [filled(2 * KIB) for _ in range(50_000)][::30]
        blocks = small_blocks(100)
        report("VmHWM")
    """,
    "unwritten arrays are kept while others grow": """
        [filled(36 * MIB) for _ in range(3)]
        kept = [np.empty(36 * MIB, "uint8") for _ in range(3)]
        arrays = [filled(64 * KIB) for _ in range(1800)]
        report("VmHWM")
    """,
    "unwritten arrays follow one another": """
        for size in range(80, 90):
            filled(90 * MIB)
            array = np.empty(size * MIB, "uint8")
        report("VmHWM")
    """,
    "malloc would have trimmed two temporaries": """
        for _ in range(3):
            [filled(30 * MIB) for _ in range(2)]
        kept = [ctypes.memset(libc.malloc(7 * MIB), 1, 4 * KIB) for _ in range(8)]
        time.sleep(1)
        report("VmRSS")
    """,
}
SCATTERED = """
    for _ in range(8):
        filled(60 * MIB)
        block = libc.{}
        for offset in range(0, 60 * MIB, 200 * KIB):
            ctypes.memset(block + offset, 1, 1)
    report("VmHWM")
"""


def figures(code):
    """Return what the code prints under stock Python, and under the pool."""
    arguments = ["-c", PRELUDE + textwrap.dedent(code)]
    commands = ([sys.executable, *prefix, *arguments] for prefix in ([], ["-m", "mempool", "run"]))
    return [int(subprocess.check_output(command, timeout=120)) for command in commands]


@pytest.mark.parametrize("name", PROGRAMS)
def test_no_more_memory_than_stock(name):
    stock, pooled = figures(PROGRAMS[name])
    assert pooled <= 1.1 * stock + (16 << 10)


@pytest.mark.parametrize("call", ["malloc(60 * MIB)", "calloc(60 * MIB, 1)"])
def test_scattered_writes_keep_no_huge_pages(call):
    stock, pooled = figures(SCATTERED.format(call))
    assert pooled <= 1.1 * stock + (16 << 10)


def test_freeing_small_bare_arrays_takes_few_faults():
    _, pooled = figures("""
        arrays = [written(24 * KIB, slice(100)) for _ in range(10_000)]
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        del arrays
        print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
    """)
    assert pooled < 4000
