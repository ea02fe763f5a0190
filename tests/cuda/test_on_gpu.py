"""What only hardware can show: other libraries and other processes."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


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


def test_a_ranks_arrays_can_be_shared_between_processes(run_on_gpu):
    def script():
        import subprocess
        import sys

        import cupy

        import mempool

        mempool.install("cuda")
        _first, array = cupy.empty(100), cupy.zeros(8 << 20, "uint8")
        cupy.cuda.Device().synchronize()
        handle = cupy.cuda.runtime.ipcGetMemHandle(array.data.ptr)
        child = (
            "from cupy.cuda import runtime as r;"
            f"r.memset(r.ipcOpenMemHandle({handle!r}), 7, 100); r.deviceSynchronize()"
        )
        subprocess.run([sys.executable, "-c", child], check=True)
        assert array.get().sum() == 700

    run_on_gpu(script, env={"LOCAL_RANK": "0"})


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
