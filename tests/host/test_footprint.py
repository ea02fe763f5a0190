"""What the pool costs in resident memory, page faults and addresses."""

import os
import platform
import sys

import pytest


def test_idle_memory_leaves_with_no_further_call(isolated):
    isolated(
        """
        pool = mempool.install()
        small = [np.ones(128) for _ in range(100_000)]
        large = [np.ones(MIB) for _ in range(12)]
        full = resident()
        survivors = small[::64]
        del small, large
        assert resident() > full - 60 * MIB, "nothing was cached"
        deadline = time.monotonic() + 10
        while resident() > full - 180 * MIB or len(os.listdir("/proc/self/task")) > 1:
            assert time.monotonic() < deadline, (full - resident()) / MIB
            time.sleep(0.1)
        assert all(array.sum() == 128 for array in survivors)
        assert not np.zeros(128).any()
        pool.check()
    """,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )


def test_the_cache_makes_way_for_other_memory(isolated):
    isolated("""
        pool = mempool.install()
        np.ones(25 * MIB)
        peak = resident()
        others = []
        for _ in range(20):
            time.sleep(0.03)
            others.append(b"x" * (10 * MIB))
        assert resident() < peak + 100 * MIB
    """)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's heap")
def test_what_malloc_has_free_makes_way_for_arrays(isolated):
    isolated("""
        import ctypes

        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        mempool.install()
        blocks = [ctypes.memset(libc.malloc(2000), 1, 2000) for _ in range(50_000)]
        full = resident()
        for block in sorted(blocks)[:-1]:  # The last one keeps the heap from shrinking.
            libc.free(block)
        assert resident() > full - 10 * MIB
        arrays = [np.ones(10_000) for _ in range(1200)]
        assert resident() < full + 25 * MIB
    """)


def test_partly_written_giants_leave_soon_after_they_are_freed(isolated):
    isolated("""
        mempool.install()
        start = resident()
        arrays = [np.zeros(100 * MIB, "uint8") for _ in range(20)]
        for array in arrays:
            array[: 12 * MIB] = 1
        del array, arrays
        time.sleep(0.5)
        assert resident() < start + 40 * MIB
    """)


BARELY_TOUCHED = """
    make, size, where, pooled = getattr(np, sys.argv[1]), *map(int, sys.argv[2:])
    if pooled:
        mempool.install()
    dense = [np.ones(MIB // 4) for _ in range(8)]  # teaches the pool to expect dense arrays
    start = resident()
    for _ in range(2):
        arrays = None
        arrays = []
        for _ in range(1000 if where == 0 or size < 4 * MIB else 100):
            arrays.append(make(size, "uint8"))
            arrays[-1][size * where // 2] = 1
    print(resident() - start)
"""


@pytest.mark.parametrize("make", ["empty", "zeros"])
@pytest.mark.parametrize(
    ("size", "where"), [(200_000, 1), (3 << 20, 1), (8 << 20, 0), (64 << 20, 1)]
)
def test_barely_touched_arrays_cost_no_more_than_under_numpy(isolated, make, size, where):
    stock, pooled = (int(isolated(BARELY_TOUCHED, make, size, where, flag)) for flag in (0, 1))
    assert pooled <= 1.1 * stock + (16 << 20)


@pytest.mark.parametrize("switch", ["0", "1"])
@pytest.mark.linux
def test_a_warm_loop_does_not_fault(isolated, switch):
    isolated(
        """
        import resource

        pool = mempool.install()

        def turn():
            for size in (1000, 50_000, 700_000, 6_000_000):
                a = np.ones(size)
                b = np.zeros(size)
                b += a * 2

        for _ in range(2):
            pool.reset_stats()
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            for _ in range(4):
                turn()
            faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        assert faults < pool.stats().total_allocated / 4096 / 100, faults
        """,
        env={**os.environ, "NUMPY_MADVISE_HUGEPAGE": switch},
    )


@pytest.mark.linux
def test_a_recursion_earns_credit_as_a_loop_does(isolated):
    isolated("""
        pool = mempool.install()
        np.ones(1 << 24)

        def split(depth):
            np.ones(9 << 20, "uint8")
            if depth:
                split(depth - 1)
                split(depth - 1)

        pool.reset_stats()
        split(5)
        assert pool.stats().reuse_count >= pool.stats().allocation_count - 10, pool.stats()
    """)


@pytest.mark.skipif(
    not os.path.isdir("/sys/kernel/mm/transparent_hugepage"), reason="no huge pages"
)
@pytest.mark.parametrize("switch", ["0", "1"])
def test_numpys_huge_page_switch_is_honoured(isolated, switch):
    code = """
        mempool.install()
        starts = [(array, array.ctypes.data) for array in map(np.ones, [MIB // 8] * 20)]
        advised = False
        for words in map(str.split, open("/proc/self/smaps")):
            if not words[0].endswith(":"):
                mapping = range(*(int(end, 16) for end in words[0].split("-")))
            advised |= "hg" in words and any(start in mapping for _, start in starts)
        print(int(advised))
    """
    assert isolated(code, env={**os.environ, "NUMPY_MADVISE_HUGEPAGE": switch}).strip() == switch


def test_a_growing_array_is_not_held_twice(isolated):
    isolated("""
        import resource

        mempool.install()
        a = np.ones(20 * MIB)
        obstacle = np.ones(20 * MIB // 8)
        start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        a.resize(21 * MIB, refcheck=False)
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 < start + 30 * MIB
        assert a.sum() == 20 * MIB
    """)


def test_under_an_address_limit_the_cache_is_never_in_the_way(isolated):
    isolated("""
        import resource

        with open("/proc/self/statm") as statm:
            mapped = int(statm.read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 700 * MIB, resource.RLIM_INFINITY))
        pool = mempool.install()
        for size in (500, 300, 550, 40):
            large = np.ones(size * MIB, "uint8")
            small = np.ones(50_000)
            del large
            bytes(520 * MIB)  # from malloc
        pieces = [np.ones(5 * MIB, "uint8") for _ in range(100)]
        del pieces[::2]
        np.ones(300 * MIB, "uint8")
        try:
            np.empty(800 * MIB, "uint8")
            raise SystemExit("the limit was passed")
        except MemoryError:
            pool.check()
    """)


def test_an_address_limit_may_be_set_at_any_time(isolated):
    isolated("""
        import resource

        with open("/proc/self/statm") as statm:
            mapped = int(statm.read().split()[0]) * os.sysconf("SC_PAGESIZE")
        mempool.install()
        a, obstacle = np.ones(200 * MIB, "uint8"), np.ones(MIB, "uint8")
        del a
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 500 * MIB, resource.RLIM_INFINITY))
        assert np.ones(250 * MIB, "uint8").all()
        time.sleep(0.5)
        bytes(300 * MIB)  # from malloc
    """)


def test_fork_while_threads_allocate(isolated):
    isolated("""
        import threading, warnings

        warnings.simplefilter("ignore", DeprecationWarning)  # about the threads made here
        pool, stop = mempool.install(), threading.Event()

        def work():
            while not stop.is_set():
                np.fromstring("1 " * 9000, sep=" ")  # in the pool without the GIL
                [np.ones(size) for size in (4, 400, 40_000)]

        threads = [threading.Thread(target=work) for _ in range(2)]
        for thread in threads:
            thread.start()
        kept = np.arange(100_000)
        for _ in range(30):
            if os.fork() == 0:
                total = sum(np.ones(size).sum() for size in range(400)) + kept.sum()
                pool.check()
                os._exit(int(total != 79_800 + 4_999_950_000))
            assert os.wait()[1] == 0
        stop.set()
    """)


@pytest.mark.linux  # Elsewhere a thread that has ended may still be counted for a moment.
def test_fork_finds_no_thread_and_no_cache_of_ours(isolated):
    isolated(
        """
        import warnings

        warnings.simplefilter("error")
        pool = mempool.install()
        for _ in range(5):
            np.ones(10 * MIB)
            assert len(os.listdir("/proc/self/task")) == 2
            cached = resident()
            if os.fork() == 0:
                os._exit(int(resident() > cached - 70 * MIB or pool.stats().cached_bytes > MIB))
            assert len(os.listdir("/proc/self/task")) == 1
            assert os.wait()[1] == 0
    """,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )


HOARDERS = {
    "large": """
        for _ in range(8):
            np.ones(8 * MIB)
            kept.append(make(8 * MIB))
            kept[-1][:1000] = 1
    """,
    "rebound": """
        for _ in range(20):
            first, second = make(6 * MIB), make(6 * MIB)
            first[:] = second[:] = 1
    """,
    "many": """
        [np.ones(MIB // 8) for _ in range(200)]
        for _ in range(200):
            kept.append(make(MIB // 8))
            kept[-1][:1000] = 1
        [np.ones(MIB // 8) for _ in range(200)]
    """,
}


@pytest.mark.parametrize("make", ["empty", "zeros"])
@pytest.mark.parametrize("program", HOARDERS)
def test_warm_pages_are_not_hoarded_by_blocks_that_never_write_them(isolated, program, make):
    code = f"""
        if sys.argv[2] == "pooled":
            mempool.install()
        make, kept = getattr(np, sys.argv[1]), []
        {HOARDERS[program]}
        assert all((array[:1000] == 1).all() for array in kept)
        assert make is np.empty or not any(array[1000::512].any() for array in kept)
        print(*(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
    """
    stock, pooled = (int(isolated(code, make, side)) for side in ("stock", "pooled"))
    assert pooled <= 1.1 * stock + (16 << 10)


@pytest.mark.linux
def test_zeros_that_stay_bare_do_not_push_out_those_that_are_filled(isolated):
    """Both come from one line, and only a caller further out tells them apart."""
    isolated(
        """
        import resource

        mempool.install()

        def padded(length):
            array = np.zeros(5 * MIB)
            array[:length] = 1
            return array

        def turn():
            signal = padded(5 * MIB - 50_000)
            kernel = padded(50_000)
            return signal[::4096].sum() + kernel[:50_000].sum()

        faults = []
        for _ in range(20):
            assert turn() == 51_268
            faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
        assert faults[-1] - faults[-6] < 4000, np.diff(faults)
        """,
        env={**os.environ, "NUMPY_MADVISE_HUGEPAGE": "0"},
    )


def test_threads_share_one_budget_for_their_caches(isolated):
    isolated("""
        import threading

        pool, turn, worked = mempool.install(), threading.Lock(), threading.Barrier(33)

        def serve():
            with turn:
                for size in np.geomspace(100, 30_000, 60).astype(int):
                    [np.ones(size) for _ in range(4)]
            worked.wait()
            worked.wait()

        for _ in range(32):
            threading.Thread(target=serve).start()
        worked.wait()
        cached = pool.stats().cached_bytes
        worked.wait()
        assert cached < 8 * MIB
    """)


def test_arrays_that_grow_in_turn_are_not_copied_each_time(isolated):
    isolated("""
        pool = mempool.install()
        columns = [np.ones(20_000) for _ in range(20)]
        for length in range(21_000, 221_000, 1000):
            for column in columns:
                column.resize(length, refcheck=False)
        assert pool.stats().memcpy_count < 200
        assert all(column.sum() == 20_000 for column in columns)
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="needs remapping")
@pytest.mark.linux
def test_an_array_can_grow_to_fill_an_address_limit(isolated):
    isolated("""
        import resource

        pool = mempool.install()
        with open("/proc/self/statm") as statm:
            mapped = int(statm.read().split()[0]) * os.sysconf("SC_PAGESIZE")
        resource.setrlimit(resource.RLIMIT_AS, (mapped + 300 * MIB, resource.RLIM_INFINITY))
        grown, headers = np.ones(MIB, "uint8"), []
        for size in range(20, 241, 20):
            grown.resize(size * MIB, refcheck=False)
            headers.append(np.ones(1 << 15))
        assert grown.sum() == MIB and pool.stats().memcpy_count <= 2
    """)


def test_unwritten_arrays_of_under_two_pages_get_no_huge_pages(isolated):
    code = """
        if sys.argv[1] == "pooled":
            mempool.install()
        filled = [np.ones(MIB, "uint8") for _ in range(8)]
        start = resident()
        arrays = [np.empty(8000, "uint8") for _ in range(20_000)]
        print(resident() - start)
    """
    assert int(isolated(code, "pooled")) < int(isolated(code, "stock")) + (16 << 20)


def test_arrays_that_grow_once_come_to_reuse_their_pages(isolated):
    isolated("""
        import collections, resource

        mempool.install()
        others = collections.deque(maxlen=5)
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for size in np.random.default_rng(0).integers(2 * MIB, 4 * MIB, 300):
            array = np.ones(size, "uint8")
            others.append(np.ones(size, "uint8"))
            array.resize(2 * size, refcheck=False)
            del array
        assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt < before + 70_000
    """)


@pytest.mark.linux
def test_the_kernel_is_not_left_to_fill_unwritten_arrays_with_huge_pages(isolated):
    isolated("""
        import re

        mempool.install()
        [np.ones(MIB // 8) for _ in range(200)]
        kept = [np.empty(MIB // 8) for _ in range(100)]
        text = open("/proc/self/smaps").read()
        mappings = re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", text)
        huge = [range(int(a, 16), int(b, 16)) for a, b, flags in mappings if " hg" in flags]
        advised = [array for array in kept if any(array.ctypes.data in each for each in huge)]
        assert mappings and len(advised) <= 16
    """)


@pytest.mark.linux
def test_no_hole_keeps_its_huge_pages_however_many_there_are(isolated):
    isolated("""
        import re

        pool = mempool.install()
        arrays = []
        for _ in range(3000):
            arrays.append(np.ones(100_000, "uint8"))
            time.sleep(0.0001)  # so that slow faults do not pause huge pages throughout
        holes = [array.ctypes.data + 50_000 for array in arrays[::2]]
        for place in range(0, len(arrays), 2):
            arrays[place] = None
        pool.trim()
        text = open("/proc/self/smaps").read()
        mappings = re.findall(r"(?ms)^(\\w+)-(\\w+) .*?^VmFlags:(.*?)$", text)
        huge = [range(int(a, 16), int(b, 16)) for a, b, flags in mappings if " hg" in flags]
        assert mappings and not any(hole in each for hole in holes for each in huge)
    """)
