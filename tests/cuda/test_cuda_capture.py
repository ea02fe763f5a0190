"""What a graph uses stays the graph's, and no call of ours spoils a capture."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


@pytest.mark.parametrize("begun_by", ["stream", "per-thread", "runtime"])
def test_a_graphs_memory_is_its_own_until_it_is_gone(run_cuda, begun_by):
    def script(begun_by):
        import time

        import cupy

        import mempool

        pool, size, runtime = mempool.install("cuda"), 4 << 20, cupy.cuda.runtime
        out = cupy.empty(size, "uint8")
        stream = cupy.cuda.Stream(non_blocking=True, ptds=begun_by == "per-thread")
        with stream:
            if begun_by == "runtime":
                runtime.streamBeginCapture(stream.ptr, runtime.streamCaptureModeGlobal)
            else:
                stream.begin_capture(runtime.streamCaptureModeGlobal)
            for byte in range(10):
                temporary = cupy.empty(size, "uint8")
                temporary.data.memset_async(byte, size)
                out.data.copy_from_device_async(temporary.data, size)
                del temporary
            pool.trim()
            assert pool.total_bytes() == 2 * size  # The capture reuses what it has freed.
            if begun_by == "runtime":
                graph = runtime.streamEndCapture(stream.ptr)
                executable = runtime.graphInstantiate(graph)
                runtime.graphDestroy(graph)
            else:
                graph = stream.end_capture()
                executable = graph.graphExec
            pool.trim()
            later = cupy.zeros(size, "uint8")
            runtime.graphLaunch(executable, stream.ptr)
            assert (out.get() == 9).all() and not later.get().any()
        if begun_by == "runtime":
            runtime.graphExecDestroy(executable)
        del graph, later, out
        for _ in range(500):  # The driver tells us in its own time.
            pool.trim()
            time.sleep(0.01 * bool(pool.total_bytes()))
        assert pool.total_bytes() == 0
        pool.check()

    run_cuda(script, begun_by)


@pytest.mark.parametrize("made_on", ["captured", "default", "other"])
def test_a_graph_keeps_its_inputs_and_outlives_its_pool(run_on_double, made_on):
    def script(made_on):
        import cuda_double
        import cupy

        import mempool

        out = cupy.zeros(100, "uint8")
        before = cuda_double.used_bytes()
        with cupy.cuda.Stream() as stream, mempool.Pool("cuda") as pool:
            makers = {"captured": stream, "default": cupy.cuda.Stream.null}
            with makers.get(made_on) or cupy.cuda.Stream() as maker:
                source = cupy.empty(100, "uint8")
                source.data.memset_async(3, 100)
            maker.synchronize()
            stream.begin_capture()
            out.data.copy_from_device_async(source.data, 100)
            del source
            cupy.zeros(100, "uint8")
            graph = stream.end_capture()
            cupy.zeros(100, "uint8")
            with maker:
                cupy.zeros(100, "uint8").get()
        del pool
        for _ in range(2):
            graph.launch()
            assert (out.get() == 3).all()
        del graph
        mempool.trim()
        assert cuda_double.used_bytes() == before

    run_on_double(script, made_on)


@pytest.mark.parametrize("mapped", [True, False])
def test_nothing_on_another_thread_spoils_a_capture(run_on_double, mapped):
    def script(mapped):
        from concurrent.futures import ThreadPoolExecutor

        import cuda_double
        import cupy
        import pytest

        import mempool

        def disturb():
            pool, pinned = mempool.Pool("cuda", mapped=mapped), mempool.Pool("pinned")
            for _ in range(4):
                with cupy.cuda.Stream(non_blocking=True):
                    pool.zeros(16 << 20, "uint8")
                    pool.record_stream(pool.empty(9), cupy.cuda.Stream(non_blocking=True))
                    pinned.zeros(8 << 20, "uint8")
                    mempool.SystemAllocator("cuda").allocate(100)
            with pytest.raises(mempool.OutOfMemoryError):
                pool.allocate("9GiB")
            pool.allocate("7GiB")
            pool.trim()
            pinned.trim()

        mempool.Pool("cuda")
        with cupy.cuda.Stream(non_blocking=True) as stream, ThreadPoolExecutor(1) as other:
            stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
            other.submit(disturb).result()
            stream.end_capture()
        __import__("gc").collect()
        mempool.trim()
        assert cuda_double.used_bytes() == cuda_double.pinned_bytes() == 0

    run_on_double(script, mapped)


@pytest.mark.parametrize("mapped", [True, False])
def test_a_capture_can_have_the_room_that_the_warm_up_cached(run_on_double, mapped):
    def script(mapped):
        import cupy

        import mempool

        with mempool.Pool("cuda", mapped=mapped):
            cupy.zeros(5 << 30, "uint8")
            with cupy.cuda.Stream(non_blocking=True) as stream:
                stream.begin_capture()
                cupy.zeros(6 << 30, "uint8")
                stream.end_capture().launch()
                stream.synchronize()

    run_on_double(script, mapped)


@pytest.mark.parametrize("sizes", [[64] * 10, [64, 16, 48, 64, 8]])
def test_graphs_of_one_stream_share_their_temporaries(run_cuda, sizes):
    def script(sizes):
        import cupy
        from slow_work import fill

        import mempool

        pool, graphs = mempool.install("cuda"), []
        with cupy.cuda.Stream(non_blocking=True) as stream:
            out = cupy.empty(512, "uint8")
            cupy.zeros(64 << 20, "uint8")  # A warm-up's cache serves too.
            for byte, size in enumerate(sizes[1:] + sizes[:1]):
                stream.begin_capture()
                temporary = cupy.cuda.alloc(size << 20)
                fill(temporary, byte, size << 20, stream)
                out.data.copy_from_device_async(temporary, out.size)
                del temporary
                graphs.append(stream.end_capture())
            assert pool.total_bytes() == (64 << 20) + 512
            later = cupy.zeros(64 << 20, "uint8")
            for byte, graph in enumerate(graphs):
                graph.launch()
                assert (out.get() == byte).all() and not later.get().any()
        pool.check()

    run_cuda(script, sizes)


@pytest.mark.parametrize("kept", ["temporary", "input"])
def test_when_memory_is_full_a_stream_gets_back_what_its_graph_kept(run_cuda, kept):
    def script(kept):
        import cupy
        import pytest

        import mempool

        pool, size = mempool.install("cuda", limit="100MiB"), 64 << 20
        with cupy.cuda.Stream(non_blocking=True) as stream:
            older = cupy.cuda.alloc(size) if kept == "input" else None
            stream.begin_capture()
            (cupy.cuda.alloc(size) if older is None else older).memset_async(1, size)
            del older
            graph = stream.end_capture()
            assert not cupy.zeros(size, "uint8").get().any()
            pool.trim()
            graph.launch()
            stream.synchronize()
        with pytest.raises(MemoryError, match="limit"):
            cupy.cuda.alloc(size)

    run_cuda(script, kept)


def test_a_full_pool_waits_during_a_capture_without_spoiling_it(run_cuda):
    def script():
        import cupy
        from slow_work import delay, fill

        import mempool

        mempool.install("cuda", limit="100MiB")
        busy, stream = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        with busy:
            old = cupy.cuda.alloc(64 << 20)
            delay(busy)
            fill(old, 1, 64 << 20, busy)
            del old
        with stream:
            stream.begin_capture()
            result = cupy.zeros(80 << 20, "uint8")
            assert busy.done
            stream.end_capture().launch()
            assert not result.get().any()

    run_cuda(script)


def test_forked_streams_do_not_share_blocks_within_a_capture(run_cuda):
    def script():
        import cupy

        import mempool

        mempool.install("cuda")
        origin, branch = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        with origin:
            origin.begin_capture()
            branch.wait_event(origin.record())
            address = cupy.zeros(1000).data.ptr
            with branch:
                assert cupy.zeros(1000).data.ptr != address
            origin.wait_event(branch.record())
            origin.end_capture()

    run_cuda(script)
