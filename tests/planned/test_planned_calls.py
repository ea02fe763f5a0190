"""What a planned function serves, what it leaves to the pool, and when it plans again."""

import contextvars
import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import mempool

N = 10_000


def chain(x):
    a = np.sin(x)
    b = np.cos(a)
    del a
    c = np.exp(b)
    return np.add(b, c)


def counted(step, *args):
    """Call, and return how many arrays were hits and how many were fallbacks."""
    hits, fallbacks = step.hits, step.fallbacks
    step(*args)
    return step.hits - hits, step.fallbacks - fallbacks


def warmed(function, *args):
    step = mempool.planned(function)
    for _ in range(3):
        step(*args)
    return step


@pytest.fixture
def x():
    return np.linspace(0, 1, N)


@pytest.fixture
def pool():
    with mempool.Pool() as pool:
        yield pool
    pool.check()


def test_temporaries_come_from_a_plan_of_their_peak(x):
    step = mempool.planned(chain)
    assert step.plan is None
    assert [counted(step, x) for _ in range(3)] == [(0, 4), (3, 0), (3, 0)]
    assert step.hit_bytes == 6 * x.nbytes
    assert 2 * x.nbytes <= step.plan.size <= 2 * x.nbytes * 1.02
    assert step.plans_made == 1
    assert np.array_equal(step(x), chain(x))


def test_arrays_lie_at_the_planned_offsets():
    def addresses():
        arrays = [np.empty(size) for size in (100, 5000, 70_000)]
        return [array.ctypes.data for array in arrays]

    step = warmed(addresses)
    starts = {address - offset for address, offset in zip(step(), step.plan.offsets, strict=True)}
    assert len(starts) == 1
    assert starts.pop() % 64 == 0


def test_no_memory_is_held_between_calls(x, pool):
    step = warmed(chain, x)
    assert pool.stats().current_usage == 0
    pool.reset_stats()
    result = step(x)
    assert pool.stats().allocation_count == 2  # the arena and the result
    assert pool.stats().current_usage == result.nbytes


def test_each_call_uses_the_pool_that_is_current(x):
    step = warmed(chain, x)
    assert mempool.default_pool().owns(step(x))
    for pool in (mempool.Pool(), mempool.Pool()):
        with pool:
            assert pool.owns(step(x))
            assert counted(step, x) == (3, 0)
    assert not mempool.default_pool().owns(np.ones(N))


def test_it_works_across_install_and_uninstall(x):
    step = warmed(chain, x)
    results = [step(x)]
    mempool.install()
    try:
        results.append(step(x))
        assert counted(step, x) == (3, 0)
    finally:
        mempool.uninstall()
    results.append(step(x))
    assert all(np.array_equal(result, chain(x)) for result in results)


def test_a_limit_is_kept_and_the_function_recovers(x, pool):
    step = warmed(chain, x)
    pool.limit = x.nbytes
    with pytest.raises(MemoryError):
        step(x)
    pool.limit = None
    assert counted(step, x) == (3, 0)


def test_a_first_call_that_fills_a_cache_does_not_spoil_the_third(x):
    cache = []

    def function(x):
        if not cache:
            cache.append(np.sqrt(np.abs(x)))
        return chain(x)

    step = mempool.planned(function)
    assert [counted(step, x) for _ in range(3)][2] == (3, 0)


def test_zeros_are_zero_in_a_used_range():
    def function():
        np.full(N, 7.0)
        return np.zeros(N).any()

    step = warmed(function)
    assert counted(step)[1] == 0
    assert not step()


def resident_bytes():
    with open("/proc/self/statm") as figures:
        return int(figures.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


BARELY_WRITTEN = """
import os, sys, numpy as np, mempool

def resident_bytes():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGESIZE")

def step():
    tables = [getattr(np, sys.argv[2])(int(sys.argv[4]), "uint8") for _ in range(int(sys.argv[3]))]
    for table in tables:
        table[:10] = 1
    return resident_bytes()

function = mempool.planned(step) if sys.argv[1] == "planned" else step
with mempool.Pool():
    print(-resident_bytes() + max(function() for _ in range(5)))
"""


@pytest.mark.parametrize("make", ["zeros", "empty"])
@pytest.mark.parametrize(("count", "size"), [(20, 20_000_000), (300, 1_000_000)])
def test_barely_written_arrays_cost_no_more_than_unplanned(make, count, size):
    def growth(side):  # In a new process, since calloc's cost depends on what its heap has held.
        arguments = [BARELY_WRITTEN, side, make, str(count), str(size)]
        return int(subprocess.check_output([sys.executable, "-c", *arguments]))

    assert growth("planned") <= 1.1 * growth("unplanned") + 2**24


def test_computed_zeros_are_planned(pool):
    source = np.zeros(2_000_000)
    assert counted(warmed(lambda: np.sin(source).size)) == (1, 0)


def test_a_kept_temporary_holds_only_its_own_pages(pool):
    def step(keep):
        small, large = np.ones(N), np.ones(2**26, np.uint8)
        keep(small)
        return large.size

    planned = warmed(step, id)
    pool.trim()
    before, kept = resident_bytes(), []
    planned(kept.append)
    assert planned.hits and resident_bytes() < before + 2**24 and (kept[0] == 1).all()


def test_giant_zeros_are_left_to_the_pool():
    step = warmed(lambda: np.zeros(2**26, np.uint8).size)
    assert counted(step) == (0, 1)
    assert step.plan.size == 0


@pytest.mark.parametrize("resized_from_call", [0, 3])
def test_a_temporary_can_be_resized(resized_from_call):
    @mempool.planned
    def step(size):
        a, neighbour = np.arange(100), np.arange(100)
        if size:
            a.resize(size, refcheck=False)
        return a.tolist()[:101], neighbour.tolist()

    for call in range(10):
        size = 5000 if call >= resized_from_call else 0
        assert step(size) == ([*range(100), *[0] * bool(size)], [*range(100)])
    assert counted(step, 5000) == (1, 1)


def test_text_is_parsed_though_numpy_resizes_without_the_gil():
    text = " ".join(map(str, range(N)))
    step = warmed(lambda: np.fromstring(text, int, sep=" ").tolist())
    assert step() == list(range(N))


def test_an_unexpected_survivor_outlives_calls_and_the_function(x, pool):
    def function(x, keep):
        a = np.sin(x)
        keep(a)
        return np.cos(a)

    kept = []
    step = warmed(function, x, id)
    step(x, kept.append)
    other = x + 1
    counts = [counted(step, other, id) for _ in range(6)]
    assert counts[0][1] > 0
    assert counts[-1] == (1, 0)
    del step, other
    gc.collect()
    assert np.array_equal(kept[0], np.sin(x))
    kept.clear()
    assert pool.stats().current_usage == 0


def test_survivors_pin_a_bounded_number_of_arenas(pool):
    def function(keep):
        scratch, small = np.empty(2**20, np.uint8), np.empty(8, np.uint8)
        keep(small)
        return len(scratch)

    kept = []
    step = mempool.planned(function)
    for call in range(600):
        step(kept.append if call % 10 == 9 else id)
    assert 2**20 < pool.stats().current_usage < 5 * 2**20
    assert len({array.ctypes.data for array in kept}) == len(kept)


def test_an_exception_keeps_its_arrays(x):
    def function(x, fail):
        a = np.sin(x)
        if fail:
            raise ValueError(a)
        return np.cos(a)

    step = warmed(function, x, False)
    with pytest.raises(ValueError) as caught:
        step(x, True)
    assert not mempool.default_pool().owns(np.ones(N))
    assert sum(counted(step, x + 1, False)[1] for _ in range(5)) > 0
    assert np.array_equal(caught.value.args[0], np.sin(x))


def test_a_call_that_raises_is_not_planned(x):
    step = mempool.planned(lambda x: np.sin(x)[N])
    with pytest.raises(IndexError):
        step(x)
    assert step.plan is None


@pytest.mark.parametrize("length", [N // 10, 3 * N])
def test_another_shape_falls_back_and_is_planned_if_it_stays(x, length):
    step, y = warmed(chain, x), np.ones(length)
    assert counted(step, y) == (0, 4)
    assert counted(step, x) == (3, 0)
    assert step.plans_made == 1
    assert [counted(step, y) for _ in range(3)][-1] == (3, 0)
    assert step.plan.size == pytest.approx(2 * y.nbytes, rel=0.02)
    assert [counted(step, each) for each in (x, y, x, y)] == [(3, 0)] * 4


def test_slightly_smaller_arrays_fit_the_plan(x):
    assert counted(warmed(chain, x), x[:-100]) == (3, 0)


def test_a_call_rejoins_its_plan_after_a_branch():
    def function(sizes):
        for size in sizes:
            np.empty(size, np.uint8)

    step = warmed(function, [100, 400, 1600, 6400])
    assert counted(step, [100, 7, 400, 1600, 6400]) == (4, 1)
    assert counted(step, [100, 1600, 6400]) == (3, 0)


def test_ever_changing_shapes_are_seldom_planned():
    step = mempool.planned(chain)
    for length in range(1, 300):
        step(np.ones(length))
    assert step.plans_made == 2
    for call in range(2000):
        step(np.ones(3 ** (call % 7)))
    assert step.plans_made < 20
    x = np.ones(5)
    for _ in range(1100):
        step(x)
    assert counted(step, x) == (3, 0)


def test_requests_past_the_size_limit_fall_back():
    def function():
        for _ in range(100_010):
            np.empty(1)

    assert counted(warmed(function)) == (100_000, 10)


def test_recursive_calls_fall_back(x):
    @mempool.planned
    def step(x, depth):
        a = np.sin(x)
        return np.add(a, step(a, depth - 1)) if depth else a

    expected = step(x, 2)
    assert counted(step, x, 2) == (1, 3)
    assert np.array_equal(step(x, 2), expected)


def test_a_planned_function_may_call_another(x):
    inner = mempool.planned(chain)
    outer = warmed(lambda x: np.sqrt(inner(np.abs(x))), x)
    assert counted(outer, x) == (1, 0)
    assert counted(inner, x) == (3, 0)
    assert np.array_equal(outer(x), np.sqrt(chain(x)))


def test_a_call_on_another_thread_falls_back(x):
    results = []

    def function(x, meanwhile):
        a = np.sin(x)
        meanwhile()
        return np.cos(a)

    def call_on_another_thread():
        thread = threading.Thread(target=lambda: results.append(step(y, int)))
        thread.start()
        thread.join()

    y = x + 1
    step = warmed(function, x, int)
    assert counted(step, x, call_on_another_thread) == (1, 2)
    assert np.array_equal(step(x, call_on_another_thread), np.cos(np.sin(x)))
    assert np.array_equal(results[0], np.cos(np.sin(y)))


def test_a_context_copied_during_a_call_stays_usable(x):
    step = warmed(lambda x: (chain(x), contextvars.copy_context()), x)
    _, context = step(x)
    late = context.run(np.sin, x)
    step(x + 1)
    del step
    gc.collect()
    assert np.array_equal(context.run(np.cos, late), np.cos(np.sin(x)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_call_may_fork(x):
    def function(fork):
        a = np.sin(x)
        return fork(), np.cos(a)

    step = warmed(function, int)
    child, result = step(os.fork)
    agrees = np.array_equal(result, step(int)[1])
    if child == 0:
        os._exit(not agrees)
    assert agrees
    assert os.waitpid(child, 0)[1] == 0
