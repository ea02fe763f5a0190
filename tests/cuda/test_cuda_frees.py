"""A free never blocks and calls no driver: it may come from a host callback, or from a thread that
the device's work is waiting on."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


@pytest.mark.parametrize("waiter", ["trim", "limit", "traced", "capture"])
def test_a_callback_may_drop_any_block_while_its_pool_waits(run_cuda, waiter):
    def script(waiter):
        import contextlib
        import faulthandler
        import time

        import cupy
        import cupyx

        import mempool

        faulthandler.dump_traceback_later(30, exit=True)
        pool, pinned = mempool.install("cuda", limit="64MiB"), mempool.Pool("pinned")
        stream, side = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))

        def blocks():
            recorded = cupy.empty(1000)
            pool.record_stream(recorded, side)
            with side:
                on_a_stream = cupy.empty(1 << 20)
            with cupy.cuda.Stream():
                last_to_hold_its_stream = pool.allocate(1000)
            return [
                cupy.empty(1000), on_a_stream, recorded, last_to_hold_its_stream,
                cupyx.empty_pinned(1000), pinned.empty(1000), pinned.allocate(1000),
                mempool.Pool("cuda").empty(1 << 20), mempool.Pool("pinned").empty(1000),
                mempool.SystemAllocator("cuda").allocate(1000),
            ]  # fmt: skip

        def drop(kept):
            time.sleep(0.05)
            assert 0 < pool.used_bytes() <= pool.total_bytes() <= pool.get_limit()
            kept.clear()

        waits = {"limit": [lambda: cupy.empty(50 << 20, "uint8")]}.get(
            waiter, [pool.trim, pinned.trim, mempool.default_pool("pinned").trim]
        )
        with mempool.trace() if waiter == "traced" else contextlib.nullcontext():
            for wait in waits:
                kept = blocks()
                for cache in pool, pinned, mempool.default_pool("pinned"):
                    cache.malloc(20 << 20)
                stream.launch_host_func(drop, kept)
                if waiter == "capture":
                    side.begin_capture()
                wait()
                assert not kept
                if waiter == "capture":
                    side.end_capture()
        assert mempool.stats("cuda").current_usage == mempool.stats("pinned").current_usage == 0
        pool.check()
        pinned.check()

    run_cuda(script, waiter)


def test_dropping_a_pools_last_block_does_not_wait_yet_its_memory_goes_back(run_cuda):
    def script():
        import faulthandler
        import threading
        import time

        import cupy

        import mempool

        faulthandler.dump_traceback_later(30, exit=True)
        stream, go_on = cupy.cuda.Stream(non_blocking=True), threading.Event()
        before, size = cupy.cuda.runtime.memGetInfo()[0], 256 << 20
        blocks = [maker("cuda").allocate(size) for maker in (mempool.Pool, mempool.SystemAllocator)]
        stream.launch_host_func(lambda _: go_on.wait(), None)
        blocks.clear()
        go_on.set()
        while cupy.cuda.runtime.memGetInfo()[0] < before - size // 2:
            time.sleep(0.01)

    run_cuda(script)


def test_the_system_allocator_waits_for_its_own_frees_before_refusing(run_on_double):
    script = """
        import mempool
        for _ in range(20):
            mempool.SystemAllocator("cuda").allocate("5GiB").fill(1)
    """
    run_on_double(script)


def test_threads_lose_no_free_while_others_hold_the_pool(run_cuda):
    def script():
        import random
        from concurrent.futures import ThreadPoolExecutor

        import cupy

        import mempool

        pool = mempool.Pool("cuda", limit="200MiB")

        def churn(seed):
            choose, live = random.Random(seed), {}
            with cupy.cuda.Stream(non_blocking=True):
                for _ in range(1500):
                    live[choose.randrange(4)] = pool.malloc(choose.randrange(1, 6 << 20))
                    if choose.random() < 0.03:
                        pool.trim()

        with ThreadPoolExecutor(4) as threads:
            list(threads.map(churn, range(4)))
        pool.check()
        pool.trim()
        assert pool.total_bytes() == 0 and pool.stats().deallocation_count == 6000

    run_cuda(script)


@pytest.mark.parametrize("route", ["pool", "planned", "traced"])
def test_waiting_for_the_device_lets_python_callbacks_run(run_cuda, route):
    def script(route):
        import contextlib
        import faulthandler
        import time

        import cupy

        import mempool

        faulthandler.dump_traceback_later(30, exit=True)
        pool, calls = mempool.install("cuda", limit="64MiB"), []
        stream = cupy.cuda.Stream(non_blocking=True)

        def step(size):
            for _ in range(3):
                stream.launch_host_func(lambda _: calls.append(time.sleep(0.01)), None)
            cupy.zeros(size, "uint8")
            mempool.Pool("cuda").allocate(size)
            mempool.Pool("pinned").zeros(size, "uint8")
            pool.trim()

        if route == "planned":
            step = mempool.planned(step)
        with mempool.trace() if route == "traced" else contextlib.nullcontext():
            for megabytes in (8, 8, 8, 8, 20, 20, 20):
                step(megabytes << 20)
        stream.synchronize()
        assert len(calls) == 21

    run_cuda(script, route)
