"""The double defers work, and orders it no more than the driver promises to."""

import pytest


def reuse_on_a_second_stream(wait, finish):
    import raw_driver as cu

    block, old, new = cu.allocate(), cu.new_stream(), cu.new_stream()
    cu.fill(block, 1, old)
    if wait:
        cu.call("cuStreamWaitEvent", new, cu.record(old), 0)
    cu.fill(block, 2, new)
    if finish == "streams":
        cu.call("cuStreamSynchronize", new)
        cu.call("cuStreamSynchronize", old)
    else:
        cu.call("cuCtxSynchronize")
    print(*cu.read(block))


@pytest.mark.parametrize("finish", ["streams", "device"])
def test_an_event_wait_protects_data(run_cuda, finish):
    assert run_cuda(reuse_on_a_second_stream, True, finish).stdout == "2\n"


@pytest.mark.parametrize("finish", ["streams", "device"])
def test_a_missing_event_wait_corrupts_data(run_on_double, finish):
    assert run_on_double(reuse_on_a_second_stream, False, finish).stdout == "1\n"


def test_an_event_runs_only_the_work_before_it(run_on_double):
    def script():
        import cuda_double
        import raw_driver as cu

        block, stream = cu.allocate(), cu.new_stream()
        cu.fill(block, 1, stream)
        event = cu.record(stream)
        cu.fill(block, 2, stream)
        assert cu.status("cuEventQuery", event) == cu.NOT_READY
        cu.call("cuEventSynchronize", event)
        assert cu.read(block) == [1]
        assert cuda_double.pending_operations() == 1

        while cu.status("cuStreamQuery", stream) == cu.NOT_READY:
            pass
        assert cu.read(block) == [2]

    run_on_double(script)


def test_the_legacy_stream_is_ordered_with_blocking_streams(run_cuda):
    def script():
        import raw_driver as cu

        block, blocking = cu.allocate(), cu.new_stream(blocking=True)
        for first, second in [(blocking, cu.LEGACY), (0, blocking), (cu.PER_THREAD, 0)]:
            cu.fill(block, 1, first)
            cu.fill(block, 2, second)
            cu.call("cuStreamSynchronize", second)
            cu.call("cuStreamSynchronize", first)
            assert cu.read(block) == [2]

    run_cuda(script)


def test_each_thread_has_its_own_default_stream(run_cuda):
    def script():
        from concurrent.futures import ThreadPoolExecutor

        import raw_driver as cu

        with ThreadPoolExecutor(1, initializer=cu.push_context) as thread:
            legacy, own = thread.map(cu.stream_id, [cu.LEGACY, cu.PER_THREAD])
        assert legacy == cu.stream_id(0)
        assert len({legacy, own, cu.stream_id(cu.PER_THREAD)}) == 3

    run_cuda(script)


def test_a_destroyed_stream_keeps_its_work_and_gives_up_its_handle(run_on_double):
    def script():
        import raw_driver as cu

        block, stream = cu.allocate(), cu.new_stream()
        cu.fill(block, 1, stream)
        old_id, event = cu.stream_id(stream), cu.record(stream)
        cu.call("cuStreamDestroy_v2", stream)

        assert cu.new_stream() == stream
        assert cu.stream_id(stream) != old_id
        cu.call("cuStreamSynchronize", stream)
        assert cu.read(block) != [1]
        cu.call("cuEventSynchronize", event)
        assert cu.read(block) == [1]

    run_on_double(script)


def test_a_pinned_source_is_read_late_and_a_pageable_one_at_once(run_on_double):
    def script():
        import ctypes

        import raw_driver as cu

        block, pageable = cu.allocate(), ctypes.create_string_buffer(1)
        for offset, source in enumerate([cu.make("cuMemHostAlloc", 1, 0), pageable]):
            ctypes.memset(source, 1, 1)
            cu.call("cuMemcpyAsync", block + offset, source, 1, cu.LEGACY)
            ctypes.memset(source, 2, 1)
        assert cu.read(block, 2) == [2, 1]

    run_on_double(script)


def test_a_graph_replays_work_forked_across_streams(run_cuda):
    def script():
        import raw_driver as cu

        block, origin, fork = cu.allocate(), cu.new_stream(), cu.new_stream()
        cu.fill(block, 0)
        cu.call("cuCtxSynchronize")
        cu.begin_capture(origin)
        cu.fill(block, 1, origin)
        cu.call("cuStreamWaitEvent", fork, cu.record(origin), 0)
        cu.fill(block, 2, fork, size=1)
        cu.call("cuStreamWaitEvent", origin, cu.record(fork), 0)
        graph = cu.end_capture(origin)
        cu.call("cuCtxSynchronize")
        assert cu.read(block, 2) == [0, 0]

        cu.call("cuGraphLaunch", graph, origin)
        cu.call("cuStreamSynchronize", origin)
        assert cu.read(block, 2) == [2, 1]

    run_cuda(script)


@pytest.mark.parametrize("call", ["cuCtxSynchronize", "cuMemFree_v2", "cuMemFreeHost"])
def test_calls_that_wait_for_the_device_wait_for_its_callbacks(run_cuda, call):
    def script(call):
        import ctypes
        import threading
        import time

        import raw_driver as cu

        @ctypes.CFUNCTYPE(None)
        def callback():
            time.sleep(0.05)
            threads.append(threading.get_ident())

        blocks = {"cuMemFree_v2": cu.allocate(), "cuMemFreeHost": cu.make("cuMemHostAlloc", 64, 0)}
        threads = []
        cu.call("cuLaunchHostFunc", cu.new_stream(), callback, 0)
        cu.call(call, blocks.get(call, 0))
        assert len(threads) == 1 and threads != [threading.get_ident()]

    run_cuda(script, call)
