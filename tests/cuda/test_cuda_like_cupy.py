"""What programs lean on in CuPy's pools. Most run under those first, to show that they may."""

import inspect

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


@pytest.fixture(params=["mapped", "plain"])
def under_both(request, run_cuda):
    """A script may also return whether it had a success that not every driver allows."""

    def run(script, *arguments, **options):
        source = f"""{inspect.getsource(script)}
    import cupy, mempool, slow_work
    succeeded = {script.__name__}(*{arguments!r})
    for device in reversed(range(cupy.cuda.runtime.getDeviceCount())):
        cupy.cuda.Device(device).use()
        cupy.cuda.Device(device).synchronize()
        cupy.get_default_memory_pool().free_all_blocks()
    print("CuPy's pool has passed", flush=True)
    pool = mempool.install("cuda")
    assert {script.__name__}(*{arguments!r}) or not succeeded
    pool.check()
    assert mempool.stats().allocation_count
"""
        env = {"MEMPOOL_CUDA_MAPPED": str(int(request.param == "mapped"))}
        run_cuda(source, env=env, **options)

    return run


def test_a_larger_array_never_lies_on_a_freed_one(under_both):
    def script():
        import cupy
        from slow_work import delay, fill

        size = 16 << 20
        compute, side = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        with compute:
            temporaries = [cupy.cuda.alloc(size) for _ in range(2)]
            delay(compute)
            for temporary in temporaries:
                fill(temporary, 1, size, compute)
            del temporaries, temporary
            batch = cupy.empty(2 * size, "uint8")
        fill(batch.data, 7, batch.size, side)
        side.synchronize()
        compute.synchronize()
        assert (batch.get() == 7).all()

    under_both(script)


def test_a_request_takes_the_best_fit(under_both):
    def script():
        import random

        import cupy

        sizes = [(3 << 20) + 512 * number for number in range(100)]
        blocks = {size: cupy.cuda.alloc(size) for size in random.Random(0).sample(sizes, 100)}
        addresses = {size: blocks.pop(size).ptr for size in list(blocks)}
        assert all(cupy.cuda.alloc(size).ptr == addresses[size] for size in sizes)

    under_both(script)


def test_another_stream_never_gets_a_freed_block(under_both):
    def script():
        import cupy
        from slow_work import delay, fill

        size = 16 << 20
        own, reader, writer = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
        with own:
            source, saved = cupy.cuda.alloc(size), cupy.empty(size, "uint8")
        fill(source, 7, size, reader)
        delay(reader)
        saved.data.copy_from_device_async(source, size, reader)
        del source
        with writer:
            cupy.zeros(size, "uint8")
        writer.synchronize()
        assert (saved.get(reader) == 7).all()

    under_both(script)


@pytest.mark.parametrize("devices", [1, 2])
def test_nothing_waits_while_there_is_room(under_both, devices):
    def script(devices):
        import cupy
        from slow_work import cuda_double, delay

        busy = cupy.cuda.Stream(non_blocking=True)
        with busy:
            cupy.zeros(16 << 20, "uint8")
        delay(busy, 3)
        with cupy.cuda.Device(devices - 1):
            for megabytes in range(4, 24, 2):
                with cupy.cuda.Stream(non_blocking=True) as stream:
                    cupy.zeros(megabytes << 20, "uint8")
                    cupy.cuda.alloc_pinned_memory(megabytes << 20)
                    stream.synchronize()
                    stream.begin_capture()
                    stream.end_capture()
        assert not (cuda_double and busy.done)
        return not busy.done

    under_both(script, devices, devices=devices)


def test_trimming_one_device_does_not_wait_for_another(run_cuda):
    def script():
        import cupy
        from slow_work import delay

        import mempool

        mempool.install("cuda")
        with cupy.cuda.Device(1):
            cupy.zeros(16 << 20, "uint8")
        busy = cupy.cuda.Stream(non_blocking=True)
        delay(busy, 2)
        assert mempool.default_pool("cuda:1").trim() and not busy.done

    run_cuda(script, devices=2)


def test_a_new_stream_with_an_old_handle_has_its_cache(run_on_double):
    def script():
        import cupy

        import mempool

        pool = mempool.install("cuda")
        for _ in range(10):
            with cupy.cuda.Stream():
                cupy.zeros(16 << 20, "uint8")
        assert pool.total_bytes() == 16 << 20

    run_on_double(script)


def test_a_pinned_block_serves_only_its_power_of_two_and_the_last_freed_goes_first(under_both):
    def script():
        import ctypes

        import cupy
        from slow_work import delay

        pinned, stream = cupy.cuda.alloc_pinned_memory, cupy.cuda.Stream(non_blocking=True)
        target = cupy.empty(512, "uint8")
        smaller, staged = pinned(9 << 20), pinned(16 << 20)
        ctypes.memset(staged.ptr, 7, 512)
        delay(stream)
        target.data.copy_from_host_async(staged.ptr, 512, stream)
        del staged, smaller
        for size in 512, 8 << 20, 17 << 20, 15 << 20, 9 << 20:
            block = pinned(size)
            ctypes.memset(block.ptr, 0, 512)
            del block
        assert (target.get(stream) == 7).all()

    under_both(script)


def test_a_limit_caps_the_bytes_held(under_both):
    def script():
        import contextlib

        import cupy

        pool, results = cupy.get_default_memory_pool(), []
        pool.set_limit(256 << 20)
        before = cupy.cuda.runtime.memGetInfo()[0]
        with contextlib.suppress(MemoryError):
            for step in range(40):
                size = (75 + 4 * step) << 20
                cupy.empty(size, "uint8")
                work = cupy.empty(size - (3 << 20), "uint8")
                results.append(cupy.empty(3 << 20, "uint8"))
                del work
                assert pool.total_bytes() <= 256 << 20
                assert before - cupy.cuda.runtime.memGetInfo()[0] <= 300 << 20
        assert len(results) >= 3

    under_both(script)


def test_a_thread_has_a_context_after_allocating(run_cuda):
    def script():
        import ctypes
        from concurrent.futures import ThreadPoolExecutor

        import cupy

        import mempool

        mempool.install("cuda")

        def has_context(allocate, size):
            block, context = allocate(size), ctypes.c_void_p()
            ctypes.CDLL("libcuda.so.1").cuCtxGetCurrent(ctypes.byref(context))
            return block.ptr and context.value

        for allocate in cupy.cuda.alloc, cupy.cuda.alloc_pinned_memory:
            for size in 1000, 1000, 8 << 20:  # The second comes from the cache.
                with ThreadPoolExecutor(1) as thread:
                    assert thread.submit(has_context, allocate, size).result()

    run_cuda(script)


@pytest.mark.parametrize("taken_by", ["pool", "stranger"])
def test_a_request_that_cannot_fit_fails_at_once(run_cuda, taken_by):
    def script(taken_by):
        import cupy
        import pytest
        from slow_work import cuda_double

        import mempool

        pool, room = mempool.install("cuda"), cupy.cuda.runtime.memGetInfo()[0]
        _held = (cupy.cuda.alloc if taken_by == "pool" else cupy.cuda.Memory)(room // 4)
        held, calls = pool.total_bytes(), cuda_double and cuda_double.calls()
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.cuda.alloc(room // 8 * 7)
        assert pool.total_bytes() == held
        assert not cuda_double or not (cuda_double.calls() - calls)["cuMemMap"]

    run_cuda(script, taken_by)


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "RANK"])
def test_a_ranks_new_arrays_each_start_a_plain_block(run_cuda, variable):
    def script():
        import ctypes

        import cupy
        import raw_driver as cu

        import mempool

        mempool.install("cuda")
        for block in [cupy.cuda.alloc(size) for size in (8192, 8192, 64 << 20, 64 << 20)]:
            size = ctypes.c_size_t()
            base = cu.make("cuMemGetAddressRange_v2", ctypes.byref(size), block.ptr + 4096)
            assert base == block.ptr and size.value >= block.mem.size

    run_cuda(script, env={variable: "0"})
