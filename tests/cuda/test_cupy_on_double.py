"""The unmodified CuPy wheel, with its own pools, runs on the double."""

import importlib.metadata

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def test_arrays_streams_events_and_graphs(run_cuda):
    def script():
        import cupy
        import numpy

        values = numpy.arange(100_000)
        array = cupy.asarray(values)
        assert (array.get() == values).all()
        assert (cupy.from_dlpack(array).get() == values).all()
        assert not cupy.zeros(1000).get().any()

        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            array.data.memset_async(0, 16, stream)
            graph = stream.end_capture()
            start = stream.record()
            graph.launch(stream)
            end = stream.record()
        cupy.cuda.runtime.streamWaitEvent(0, end.ptr)
        assert list(array[:3].get()) == [0, 0, 2]
        assert cupy.cuda.get_elapsed_time(start, end) >= 0

    run_cuda(script)


def test_copies_between_devices(run_cuda):
    def script():
        import cupy

        source = cupy.asarray([1, 2, 3])
        source.device.synchronize()
        with cupy.cuda.Device(1):
            target = cupy.empty_like(source)
            target.data.copy_from_device(source.data, source.nbytes)
            assert list(target.get()) == [1, 2, 3]
        assert cupy.cuda.runtime.pointerGetAttributes(target.data.ptr).device == 1
        assert cupy.cuda.Device().id == 0

    run_cuda(script, devices=2)


def test_the_stock_pool_caches_and_runs_out(run_on_double):
    def script():
        import cuda_double
        import cupy

        GiB = 1 << 30
        with cuda_double.counting() as calls:
            for _ in range(10):
                cupy.zeros(5 * GiB, "uint8")
        assert calls["cuMemAlloc"] == 1

        kept = cupy.empty(GiB, "uint8")  # Splits the cached block, which then cannot be freed.
        try:
            cupy.empty(5 * GiB, "uint8")
        except cupy.cuda.memory.OutOfMemoryError:
            print("out of memory")
        del kept
        cupy.get_default_memory_pool().free_all_blocks()
        assert cupy.cuda.Device().mem_info == (8 * GiB, 8 * GiB)

        cupy.cuda.alloc_pinned_memory((64 << 20) + 1)
        assert cuda_double.pinned_bytes() == 128 << 20

    assert run_on_double(script, bytes=8 << 30).stdout == "out of memory\n"


def test_per_thread_default_streams_are_not_ordered(run_on_double):
    def script():
        from concurrent.futures import ThreadPoolExecutor

        import cupy

        array = cupy.empty(1, "uint8")

        def fill(byte):
            array.data.memset_async(byte, 1)

        with ThreadPoolExecutor(1) as thread:
            thread.submit(fill, 1).result()
        fill(2)
        cupy.cuda.Device().synchronize()
        assert array.get() == 1

    run_on_double(script, env={"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"})


def test_a_forked_child_is_refused_cuda(run_cuda):
    def script():
        import os

        import cupy

        cupy.cuda.runtime.memGetInfo()
        if os.fork() == 0:
            try:
                cupy.cuda.runtime.malloc(512)
            except cupy.cuda.runtime.CUDARuntimeError as error:
                os._exit(error.status)
            os._exit(0)
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 3

    run_cuda(script)


def test_kernels_allocate_and_are_queued(run_on_double, tmp_path):
    if not any("cuda-nvrtc" in package.name for package in importlib.metadata.distributions()):
        pytest.skip("NVIDIA's NVRTC wheel is not installed")

    def script():
        import cuda_double
        import cupy

        array = cupy.empty(1024, "uint8")
        total = array + array
        assert cupy.get_default_memory_pool().used_bytes() == 2 * total.nbytes
        assert cuda_double.pending_operations() == cuda_double.calls()["cuLaunchKernel"] == 1

    run_on_double(script, env={"CUPY_CACHE_DIR": str(tmp_path)})
