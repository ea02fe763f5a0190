"""What only hardware can show: real races, host callbacks and other libraries."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


@pytest.mark.parametrize(
    "first", ["legacy", "per-thread", "explicit", "external", "recorded", "unrecorded"]
)
def test_a_slow_kernel_cannot_write_into_the_next_owner(run_on_gpu, first):
    """The last case is the user's mistake, and shows that this race does corrupt data."""

    def script(first):
        import cupy

        import mempool

        fill_late = cupy.RawKernel(
            """extern "C" __global__ void fill_late(char *bytes, long long cycles) {
                for (long long start = clock64(); clock64() - start < cycles;) {}
                bytes[threadIdx.x] = 1;
            }""",
            "fill_late",
        )
        fill_late((1,), (1,), (cupy.empty(1), 0))
        pool, size = mempool.Pool("cuda"), 16 << 20
        own, consumer = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        writer = {
            "legacy": cupy.cuda.Stream.null,
            "per-thread": cupy.cuda.Stream.ptds,
            "external": cupy.cuda.ExternalStream(own.ptr),
        }.get(first, own)
        with consumer if first.endswith("recorded") else writer:
            a = pool.empty(size, "uint8")
        with writer:
            fill_late((1,), (100,), (a, 500_000_000))
        if first == "recorded":
            pool.record_stream(a, writer)
        address = a.data.ptr
        del a
        with consumer:
            b = pool.zeros(size, "uint8")
        cupy.cuda.Device().synchronize()
        assert b.data.ptr == address
        assert b.get().any() == (first == "unrecorded")

    run_on_gpu(script, first)


@pytest.mark.parametrize("route", ["pool", "planned", "traced"])
def test_waiting_for_the_device_lets_python_callbacks_run(run_on_gpu, route):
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

    run_on_gpu(script, route)


@pytest.mark.parametrize("mapped", [True, False])
def test_libraries_give_the_same_results(run_on_gpu, mapped):
    def script(mapped):
        import cupy
        import cupyx.scipy.sparse

        import mempool

        def compute():
            x = cupy.random.default_rng(0).random((1500, 1500))
            sparse = cupyx.scipy.sparse.csr_matrix(x * (x > 0.99))
            results = x @ x, cupy.linalg.inv(x), cupy.fft.fft2(x), cupy.sort(x), sparse.toarray()
            return [result.tobytes() for result in results]

        expected = compute()
        with mempool.Pool("cuda", mapped=mapped) as pool:
            assert compute() == compute() == expected
        assert pool.stats().allocation_count > 20
        pool.check()

    run_on_gpu(script, mapped)


def test_plain_blocks_can_be_shared_between_processes(run_on_gpu):
    def script():
        import subprocess
        import sys

        import cupy

        import mempool

        array = mempool.Pool("cuda", mapped=False).zeros(100, "uint8")
        cupy.cuda.Device().synchronize()
        handle = cupy.cuda.runtime.ipcGetMemHandle(array.data.ptr)
        child = (
            "from cupy.cuda import runtime as r;"
            f"r.memset(r.ipcOpenMemHandle({handle!r}), 7, 100); r.deviceSynchronize()"
        )
        subprocess.run([sys.executable, "-c", child], check=True)
        assert (array.get() == 7).all()

    run_on_gpu(script)


def test_torch_shares_a_device_buffer(run_on_gpu):
    pytest.importorskip("torch")

    def script():
        import torch

        import mempool

        buffer = mempool.Pool("cuda").allocate(5 << 20)
        buffer.fill(1)
        tensor = torch.from_dlpack(buffer)
        assert tensor.data_ptr() == buffer.address
        del buffer
        assert tensor.sum().item() == 5 << 20

    run_on_gpu(script)
