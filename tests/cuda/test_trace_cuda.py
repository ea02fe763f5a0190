"""Device timings and device memory in traces."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def test_overlapping_streams_count_once_and_clocks_stay_apart(run_on_double):
    def script():
        import cupy as cp

        import mempool

        def lane(device):
            with cp.cuda.Device(device):
                return cp.cuda.Stream(non_blocking=True), cp.empty(2**26, "uint8")

        def measure(name, lanes):
            with mempool.span(name, streams=[stream for stream, _ in lanes]):
                for stream, array in lanes:
                    with array.device:
                        array.data.memset_async(1, array.nbytes, stream)

        first, second, elsewhere = lane(0), lane(0), lane(1)
        # Two minutes of made-up work put the streams' clocks ahead of real time, and so beyond
        # its influence.
        backlog = cp.empty(2**32, "uint8")
        for _ in range(3000):
            backlog.data.memset_async(0, backlog.nbytes, first[0])
        with mempool.trace() as trace, mempool.span("parent", streams=[]):
            measure("one", [first])
            second[0].wait_event(first[0].record())
            measure("two streams", [first, second])
            measure("two devices", [first, elsewhere])
        _, parent, one, streams, devices = (node.device_timings for node in trace.nodes)
        assert parent == ()
        assert [timing.device for timing in (*one, *streams)] == ["cuda:0", "cuda:0"]
        assert one[0].busy_ns > 0 and abs(streams[0].busy_ns - one[0].busy_ns) < 10, (one, streams)
        assert [timing.clock_id for timing in devices] == ["cuda:0/events", "cuda:1/events"]
        assert "Slowest device spans (cuda:1/events)" in trace.report()

    run_on_double(script, devices=2)


def test_spans_neither_start_cuda_nor_wait_nor_disturb_a_capture(run_on_double):
    def script():
        import cuda_double
        import cupy as cp

        import mempool

        with cuda_double.counting() as calls, mempool.trace(), mempool.span("host"):
            pass
        assert not calls, calls

        stream, array = cp.cuda.Stream(non_blocking=True), cp.empty(2**20, "uint8")
        with mempool.trace() as trace:
            with mempool.span("queued", streams=[stream]):
                array.data.memset_async(1, array.nbytes, stream)
            assert cuda_double.pending_operations() > 0
            stream.begin_capture(cp.cuda.runtime.streamCaptureModeGlobal)
            with mempool.span("captured", streams=[stream]):
                array.data.memset_async(2, array.nbytes, stream)
            stream.end_capture()
        _, queued, captured = trace.nodes
        assert queued.device_timings[0].busy_ns > 0 and captured.device_timings == ()

        with mempool.trace() as trace:
            for _ in range(1000):
                with mempool.span("step", streams=[stream]):
                    pass
            assert cuda_double.calls()["cuEventElapsedTime"] > 500
        assert all(node.device_timings for node in trace.nodes[1:])

    run_on_double(script)


@pytest.mark.parametrize("installed", [True, False])
def test_device_memory_is_kept_apart_from_host_memory(run_cuda, installed):
    def script(installed):
        import cupy as cp
        import numpy as np

        import mempool

        pool = mempool.install("cuda") if installed else mempool.default_pool("cuda")
        with mempool.trace() as trace, mempool.span("both") as span:
            host = np.empty(2**20, "uint8")
            array = cp.zeros(2**22, "uint8")
            span.attach("half", array[2**21 :])
            del array
        _, both, half = trace.nodes
        assert both.device_memory == (
            ("cpu", host.nbytes, host.nbytes, host.nbytes),
            ("cuda:0", 2**22, 2**22, 0),
        ), both
        assert both.peak_live_bytes == 2**22 and both.device_timings[0].device == "cuda:0"
        assert (half.device, half.dense_bytes, half.producer_id) == ("cuda:0", 2**21, both.id)
        assert "cp.zeros" in trace.report().split("Lines holding the peak (cuda:0 memory)")[1]
        assert pool.owns(cp.empty(10)) == installed

    run_cuda(script, installed)
