import asyncio
import dataclasses
import gc
import os
import pickle
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mempool
from mempool._sizes import parse_size


def test_scopes_nest_and_survive_exceptions():
    outer, inner = mempool.Pool(), mempool.Pool()
    with outer:
        with pytest.raises(KeyError), inner:
            b = np.ones(10)
            raise KeyError
        a = np.ones(10)
    assert outer.owns(a[3:]) and inner.owns(b) and not outer.owns(b)
    assert outer.owns(memoryview(a)) and not outer.owns(np.ones(10)) and not outer.owns("text")


def test_scopes_left_out_of_order_restore_the_first_handler():
    def inside(pool):
        with pool:
            yield

    pools = mempool.Pool(), mempool.Pool()
    first, second = map(inside, pools)
    next(first), next(second), first.close()
    assert pools[1].owns(np.ones(1))
    second.close()
    assert not any(pool.owns(np.ones(1)) for pool in pools)


def test_each_task_has_its_own_scope():
    async def task(pool):
        with pool:
            await asyncio.sleep(0)
            return pool.owns(np.ones(1))

    async def both():
        return await asyncio.gather(task(mempool.Pool()), task(mempool.Pool()))

    assert asyncio.run(both()) == [True, True]


def test_arrays_outlive_their_pool_and_then_free_it():
    before = mempool.stats().reserved_bytes
    with mempool.Pool():
        a = np.arange(100_000)
    gc.collect()
    a.resize(200_000, refcheck=False)
    assert a[99_999] == 99_999
    del a
    assert mempool.stats().reserved_bytes <= before


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("ezrft"), st.integers(0, 23), st.integers(0, 999))))
def test_arrays_keep_their_contents(steps):
    pool, live = mempool.Pool(), []
    for number, (step, bits, spread) in enumerate(steps):
        size = (1 << bits) * spread // 999
        if step in "ez":
            array = (pool.empty if step == "e" else pool.zeros)(size, "uint8")
            assert array.ctypes.data % 64 == 0 and (step == "e" or not array.any())
            array[:] = number % 255 + 1
            live.append((array, number % 255 + 1))
        elif step == "t":
            pool.trim()
        elif live:
            array, byte = live.pop(spread % len(live))
            if step == "r":
                kept = min(size, array.size)
                array.resize(size, refcheck=False)
                assert (array[:kept] == byte).all()
                array[kept:] = byte
                live.append((array, byte))
    assert all((array == byte).all() for array, byte in live)
    pool.check()


def test_statistics():
    pool = mempool.Pool()
    a = pool.allocate(100_000)
    a.fill(1)
    del a
    b = pool.allocate(60_000)
    b.copy_from(b"abc")
    stats = pool.stats()
    assert dataclasses.astuple(stats)[:8] == (2, 1, 60_000, 100_000, 160_000, 100_000, 1, 1)
    assert (stats.reuse_count, stats.failure_count) == (1, 0)
    assert 100_000 <= stats.reserved_bytes <= stats.cached_bytes + 60_032
    assert "peak_usage" in str(stats) and "97.66 KiB" in str(stats)
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.peak_usage = 0

    pool.reset_stats()
    assert dataclasses.astuple(pool.stats())[:6] == (0, 0, 60_000, 60_000, 0, 0)
    del b
    assert pool.trim() == stats.reserved_bytes
    stats = pool.stats()
    assert (stats.current_usage, stats.peak_usage, stats.reserved_bytes) == (0, 60_000, 0)


def test_the_total_peak_is_of_one_moment():
    gc.collect()
    pools = mempool.Pool(), mempool.Pool()
    pools[0].allocate(10**6)
    mempool.reset_stats()
    live = mempool.stats().current_usage
    for _ in range(500):
        for pool in pools:
            pool.allocate(1000)
    assert mempool.stats().peak_usage == mempool.stats("cpu").peak_usage == live + 1000
    assert mempool.stats().allocation_count == 1000 and pools[0].stats().peak_usage == 1000


def test_counts_are_exact_under_threads():
    pool = mempool.Pool()

    def work():
        with pool:
            for size in range(1, 5001):
                np.empty(size * 3, "uint8")

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    stats = pool.stats()
    assert stats.allocation_count == stats.deallocation_count == 20_000
    assert stats.total_allocated == 4 * 3 * 5000 * 5001 // 2 and stats.current_usage == 0


def test_the_limit_refuses_and_can_change():
    pool = mempool.Pool(limit="1MiB")
    kept = pool.empty(1 << 20, "uint8")
    with pytest.raises(mempool.OutOfMemoryError, match="pass the pool's limit") as caught:
        pool.zeros(3, "uint8")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.requested, error.live, error.limit) == (3, 1 << 20, 1 << 20)
    with pytest.raises(MemoryError), pool:
        np.empty(1)
    with pytest.raises(MemoryError):
        kept.resize(2 << 20, refcheck=False)
    assert pool.stats().failure_count == 3 and pool.stats().allocation_count == 1
    pool.limit = "2 MB"
    assert pool.limit == 2_000_000 and pool.allocate(1000)
    pool.limit = None
    assert pool.allocate("10MiB")


@pytest.mark.skipif(not os.path.exists("/proc/meminfo"), reason="needs the size of swap")
@pytest.mark.parametrize("make", [np.empty, np.zeros])
def test_what_numpy_refuses_is_refused(make):
    with open("/proc/meminfo") as meminfo:
        fields = dict(line.split()[:2] for line in meminfo)
    size = 3 * 1024 * (int(fields["MemTotal:"]) + int(fields["SwapTotal:"]))
    try:
        make(size, "uint8")
        pytest.skip("this system overcommits without bound")
    except MemoryError:
        pass
    with mempool.Pool() as pool:
        make(size // 8, "uint8")  # leaves spare addresses behind
        with pytest.raises(MemoryError):
            make(size, "uint8")
        assert np.ones(1000).sum() == 1000
    with pytest.raises(mempool.OutOfMemoryError, match="system refused"):
        pool.allocate(size)
    pool.check()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda pool: pool.allocate(-1), ValueError, "negative"),
        (lambda pool: pool.allocate(2**64), ValueError, "too large"),
        (lambda pool: pool.allocate(2**63 - 1), mempool.OutOfMemoryError, "refused"),
        (lambda pool: pool.allocate(1.5), TypeError, "integer"),
        (lambda pool: pool.allocate(8, alignment=0), ValueError, "power of two"),
        (lambda pool: pool.allocate(8, alignment=48), ValueError, "power of two"),
        (lambda pool: pool.allocate(8, alignment=2**40), ValueError, "1 GiB at most"),
        (lambda pool: pool.empty((2**40, 2**40)), ValueError, "overflows"),
        (lambda pool: pool.zeros((3, -1)), ValueError, "negative"),
        (lambda pool: pool.zeros((1.5,)), TypeError, "shape"),
        (lambda pool: setattr(pool, "limit", "lots"), ValueError, "cannot read limit 'lots'"),
        (lambda pool: setattr(pool, "limit", "-1GiB"), ValueError, "negative"),
        (lambda pool: setattr(pool, "limit", "1,5 GB"), ValueError, "cannot read"),
        (lambda pool: setattr(pool, "limit", "1.5"), ValueError, "unit missing"),
        (lambda pool: mempool.Pool("gpu"), ValueError, "unknown device"),
        (lambda pool: pool.__exit__(), RuntimeError, "not entered"),
    ],
)
def test_bad_input_names_its_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call(mempool.Pool())


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [
        ("512MiB", 512 << 20),
        ("2 GB", 2 * 10**9),
        (" 1.5gib ", 3 << 29),
        (".5GiB", 1 << 29),
        ("8G", 8 << 30),
        ("1e9", 10**9),
        ("1_000 bytes", 1000),
        ("0", 0),
    ],
)
def test_sizes_as_people_type_them(text, nbytes):
    assert parse_size(text) == nbytes
