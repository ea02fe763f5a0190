"""What the pool costs in resident memory, page faults and addresses."""

import os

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
    assert pooled <= stock + (6 << 20)


@pytest.mark.parametrize("switch", ["0", "1"])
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

        for _ in range(4):
            turn()
        pool.reset_stats()
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        for _ in range(4):
            turn()
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        assert faults < pool.stats().total_allocated / 4096 / 100, faults
        """,
        env={**os.environ, "NUMPY_MADVISE_HUGEPAGE": switch},
    )


@pytest.mark.skipif(
    not os.path.isdir("/sys/kernel/mm/transparent_hugepage"), reason="no huge pages"
)
@pytest.mark.parametrize("switch", ["0", "1"])
def test_numpys_huge_page_switch_is_honoured(isolated, switch):
    code = """
        mempool.install()
        arrays = [np.ones(MIB // 8) for _ in range(20)]
        with open("/proc/self/smaps") as smaps:
            print(int(any("hg" in line.split() for line in smaps if line.startswith("VmFlags"))))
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


def test_fork_finds_no_thread_and_no_cache_of_ours(isolated):
    isolated(
        """
        import warnings

        warnings.simplefilter("error")
        pool = mempool.install()
        for _ in range(5):
            np.ones(10 * MIB)
            assert len(os.listdir("/proc/self/task")) in (2, 3)  # the third prefaults
            cached = resident()
            if os.fork() == 0:
                os._exit(int(resident() > cached - 70 * MIB or pool.stats().cached_bytes > MIB))
            assert len(os.listdir("/proc/self/task")) == 1
            assert os.wait()[1] == 0
    """,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
    )
