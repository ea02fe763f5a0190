"""CuPy on the pool. Each test is a script, run on a GPU or on the driver's double."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")
modes = pytest.mark.parametrize("mapped", [True, False])


@modes
def test_every_route_into_the_pool(run_cuda, mapped):
    def script(mapped):
        import cupy
        import numpy as np

        import mempool

        pool, inner = mempool.Pool("cuda", mapped=mapped), mempool.Pool("cuda:0")
        assert pool.device == "cuda:0"
        data = np.arange(100_000)
        with pool:
            a = cupy.asarray(data)
            with inner:
                assert inner.owns(cupy.empty(3)) and not pool.owns(cupy.empty(3))
            assert pool.owns(cupy.empty(3)) and cupy.empty(0).data.ptr == 0
        assert pool.owns(a[10:]) and not pool.owns(cupy.empty(3)) and a.data.ptr % 512 == 0
        cupy.cuda.set_allocator(pool.malloc)
        b = cupy.empty(1, "uint8")
        assert pool.owns(b) and pool.used_bytes() == 800_256 + 512
        assert pool.total_bytes() == pool.used_bytes() + pool.free_bytes()
        assert mempool.stats("cuda").current_usage == 800_001
        assert mempool.stats("cpu").current_usage == 0
        b.data.memset_async(7, 1)
        del b
        assert pool.n_free_blocks() == 1
        assert not pool.zeros(1, "uint8").get().any()
        pool.check()
        cupy.cuda.set_allocator(None)
        del pool
        assert (a.get() == data).all()

    run_cuda(script, mapped)


def test_install_reaches_threads_and_staging_and_can_be_undone(run_cuda):
    def script():
        from concurrent.futures import ThreadPoolExecutor

        import cupy
        import numpy as np

        import mempool

        stock, before = cupy.cuda.get_allocator(), cupy.asarray(np.arange(5))
        pool = mempool.install("cuda", limit="1GiB")
        assert mempool.install("cuda") is pool is mempool.default_pool("cuda:0")
        with ThreadPoolExecutor(1) as executor:
            a = executor.submit(cupy.asarray, np.arange(1000)).result()
        assert pool.owns(a) and not pool.owns(before) and pool.get_limit() == 2**30
        assert mempool.stats("pinned").total_allocated >= 8000
        with mempool.Pool("cuda") as scoped:
            mempool.install("cuda")
            mempool.uninstall()
            assert scoped.owns(cupy.empty(3))
        assert cupy.cuda.get_allocator() == stock and not pool.owns(cupy.empty(3))
        assert a.get().sum() == 499_500 and before.get().sum() == 10

    run_cuda(script)


def test_run_with_cuda(run_cuda):
    def script():
        import subprocess
        import sys

        code = (
            "import sys; assert 'cupy' not in sys.modules; import cupy, mempool._core as core;"
            "assert len(core.devices()) == 1; a = cupy.empty(9); pool = __import__('mempool')"
            ".default_pool('cuda'); assert pool.owns(a) and pool.limit == 2**20"
        )
        command = [sys.executable, "-m", "mempool", "run", "--cuda", "--stats", "--limit=1MiB"]
        subprocess.run([*command, "-c", code], check=True)

    assert "statistics for cuda:0" in run_cuda(script).stderr


@modes
def test_exhaustion_collects_garbage_then_raises_for_both_libraries(run_cuda, mapped):
    def script(mapped):
        import gc
        import pickle

        import cupy
        import pytest

        import mempool

        gc.disable()
        pool = mempool.Pool("cuda", limit="8MiB", mapped=mapped)
        cycle = [pool.empty(6 << 20, "uint8")]
        cycle.append(cycle)
        del cycle
        kept = pool.empty(6 << 20, "uint8")
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError, match="limit") as caught, pool:
            cupy.empty(3 << 20, "uint8")
        error = pickle.loads(pickle.dumps(caught.value))
        assert isinstance(error, mempool.OutOfMemoryError) and type(error) is caught.type
        assert (error.requested, error.live, error.limit) == (3 << 20, kept.nbytes, 8 << 20)
        pool.set_limit(0)
        with pytest.raises(mempool.OutOfMemoryError, match="system refused"):
            pool.allocate("1TiB")
        pool.allocate("3MiB")
        pool.check()

    run_cuda(script, mapped)


@pytest.mark.parametrize(("text", "limit"), [("50%", 2**29), ("4096", 4096), ("0", None)])
def test_cupys_limit_is_honoured(run_on_double, text, limit):
    script = f"import mempool; assert mempool.install('cuda').limit == {limit}"
    run_on_double(script, env={"CUPY_GPU_MEMORY_LIMIT": text}, bytes=2**30)


def test_memory_runs_out_only_when_it_is_full(run_on_double):
    def script():
        import random

        import cuda_double

        import mempool

        pool, granule = mempool.Pool("cuda"), 2 << 20
        pool.allocate("4GiB")
        kept = pool.allocate("1GiB")
        assert pool.allocate("4GiB") and pool.allocate("7GiB")
        del kept

        pool.allocate("512MiB")
        tiny = pool.allocate(8)
        pool.free_all_blocks()
        assert pool.total_bytes() == cuda_double.used_bytes(0) == granule
        del tiny

        choose = random.Random(0)
        blocks = [pool.allocate(40 * granule) for _ in range(100)]
        for number, block in enumerate(blocks):
            block.fill(number)
        kept = dict(choose.sample(list(enumerate(blocks)), 50))
        del blocks, block
        assert pool.allocate((4096 - 50 * 40) * granule)
        for number, block in kept.items():
            assert (block.as_array(8, "uint8", block.nbytes - 8).get() == number).all()
        del kept, block
        assert pool.allocate("8GiB")
        pool.check()
        del pool
        assert cuda_double.used_bytes(0) == 0

    run_on_double(script)


@modes
def test_the_cache_keeps_under_the_limit_and_never_blocks_a_request(run_on_double, mapped):
    def script(mapped):
        import random

        import mempool

        pool, choose = mempool.Pool("cuda", limit="256MiB", mapped=mapped), random.Random(1)
        other = mempool.Pool("cuda", mapped=mapped)
        other.allocate("200MiB")
        blocks = []
        for _ in range(300):
            blocks.append(pool.allocate(choose.randrange(1, 1 << choose.randrange(8, 25))))
            if len(blocks) > 8:
                del blocks[choose.randrange(8)]
        blocks.clear()
        assert pool.allocate(pool.limit) and pool.total_bytes() == pool.limit
        pool.check()

    run_on_double(script, mapped, bytes=300 << 20)


def test_devices_without_mapping_get_plain_blocks(run_on_double):
    def script():
        import cuda_double

        import mempool

        pool = mempool.Pool("cuda")
        blocks = pool.allocate("512MiB"), pool.allocate(8)
        assert pool.total_bytes() == (512 << 20) + 512 and all(map(pool.owns, blocks))
        assert cuda_double.calls()["cuMemAlloc"] == 2 and not cuda_double.calls()["cuMemMap"]

    run_on_double(script, mapping=False)


@modes
def test_a_warm_loop_never_calls_the_driver(run_on_double, mapped):
    def script(mapped):
        import cuda_double

        import mempool

        pool = mempool.Pool("cuda", mapped=mapped)

        def turn():
            a, b = pool.malloc(30 << 20), pool.malloc(1000)
            del a
            return b, pool.malloc(70 << 20), pool.malloc(5 << 20)

        for _ in range(3):
            turn()
        with cuda_double.counting() as calls:
            for _ in range(20):
                turn()
        assert not any(calls.values()), calls

    run_on_double(script, mapped)


@pytest.mark.parametrize(
    "call", ["cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess"]
)
def test_plain_memory_serves_when_mapping_fails_and_nothing_leaks(run_on_double, call):
    def script(call):
        import cuda_double
        import pytest

        import mempool

        pool = mempool.Pool("cuda")
        after = 2 if call in ("cuMemCreate", "cuMemMap") else 0
        for error in 2, 801:
            with cuda_double.failing(call, error, after=after):
                pool.allocate("100MiB").fill(1)
            assert cuda_double.used_bytes(0) == pool.trim() == 100 << 20
        with cuda_double.failing(call, after=after):
            with cuda_double.failing("cuMemAlloc"), pytest.raises(mempool.OutOfMemoryError):
                pool.allocate("100MiB")
            with cuda_double.failing("cuMemAlloc", 700), pytest.raises(RuntimeError) as caught:
                pool.allocate("100MiB")
        assert caught.value.status == 700 and "CUDA_ERROR_ILLEGAL_ADDRESS" in str(caught.value)
        assert cuda_double.used_bytes(0) == pool.total_bytes() == 0
        pool.check()

        pool.allocate("100MiB")
        survivor = pool.allocate(8)
        pool.trim()
        with cuda_double.failing(call, 801, after=after):  # Nor can its growth be mapped again.
            pool.allocate("90MiB").fill(1)
        assert cuda_double.used_bytes(0) == pool.total_bytes() and pool.owns(survivor)
        pool.check()

    run_on_double(script, call)


def test_a_cold_array_takes_few_calls_and_the_driver_alone_refuses(run_on_double):
    def script():
        import cuda_double

        import mempool

        pool = mempool.Pool("cuda")
        with cuda_double.counting() as calls:
            pool.allocate("1GiB")
        assert calls.total() < 100, calls
        survivors = [pool.allocate(size) for size in (1 << 20, 2 << 20)][1:]
        pool.trim()
        assert survivors and cuda_double.used_bytes() <= 4 << 20
        pool.allocate("7GiB")

    run_on_double(script, integrated=True)


@pytest.mark.parametrize("mapped", [None, True])
@pytest.mark.parametrize(("devices", "peers"), [(2, True), (2, False), (10, True)])
def test_copies_between_devices(run_on_double, mapped, devices, peers):
    def script(mapped, is_mapped):
        import cuda_double

        import mempool

        pools = (mempool.Pool(f"cuda:{n}", mapped=mapped) for n in (0, 1))
        source, target = (pool.empty(3 << 20, "u1")[:9] for pool in pools)
        source.data.memset(7, 9)
        target.data.copy_from_device_async(source.data, 9)
        del source  # and its pool, whose memory is still being read
        cuda_double.finish_all_work()
        assert (target.get() == 7).all()
        assert bool(cuda_double.calls()["cuMemSetAccess"]) == is_mapped

    is_mapped = bool(mapped and peers and devices == 2)
    run_on_double(script, mapped, is_mapped, devices=devices, peers=peers)


@pytest.mark.parametrize("version", [12000, 13000])
@pytest.mark.parametrize("planned", [False, True])
def test_a_pinned_block_waits_for_copies_from_it(run_on_double, version, planned):
    def script(planned):
        import cupy
        import numpy as np

        import mempool

        def upload(byte, target):
            target.set(np.full((2000, 1000), byte, "uint8").T, stream)

        stream, step = cupy.cuda.Stream(non_blocking=True), mempool.planned(upload)
        targets = [cupy.empty((1000, 2000), "uint8") for _ in range(30)]
        with mempool.Pool("pinned", limit="14MiB") as pool:
            for byte, target in enumerate(targets):
                (step if planned else upload)(byte, target)
        assert pool.total_bytes() <= 14 << 20
        assert all((target.get(stream) == byte).all() for byte, target in enumerate(targets))

    run_on_double(script, planned, version=version)


@pytest.mark.parametrize("version", [12000, 13000])
def test_pinned_arrays_do_not_pile_up_without_a_limit(run_on_double, version):
    def script(version):
        import cuda_double
        import cupy

        import mempool

        pool, stream = mempool.Pool("pinned"), cupy.cuda.Stream(non_blocking=True)
        for _ in range(10):
            pool.allocate("32MiB")
        assert pool.total_bytes() == (32 if version >= 12050 else 288) << 20
        cupy.cuda.alloc(1).memset_async(0, 1, stream)  # The device falls behind.
        for _ in range(30):
            pool.allocate("32MiB")
        assert pool.total_bytes() == 288 << 20 and not cuda_double.calls()["cuMemFreeHost"]

    run_on_double(script, version, version=version)


def test_each_device_has_its_own_pool(run_cuda):
    def script():
        import cupy
        import numpy as np
        import pytest

        import mempool

        first = mempool.install("cuda", limit="64MiB")
        with cupy.cuda.Device(1):
            a = cupy.asarray(np.arange(10))
            second = mempool.default_pool("cuda")
            assert first.empty(3).device.id == 0
        assert second.device == "cuda:1" and second.owns(a) and second.limit == first.limit
        assert mempool.stats("cuda:1").current_usage == 80
        buffer = first.allocate(80)
        buffer.copy_from(a)
        assert buffer.as_array(10, "int64").get().sum() == 45
        with pytest.raises(RuntimeError, match="no such device"):
            mempool.Pool("cuda:63")

    run_cuda(script, devices=2)


@pytest.mark.parametrize("allocator", ["Pool", "SystemAllocator"])
def test_device_buffers(run_cuda, allocator):
    def script(allocator):
        import cupy
        import numpy as np
        import pytest

        import mempool

        buffer = getattr(mempool, allocator)("cuda").allocate(64, alignment=4096)
        assert buffer.device == "cuda:0" and buffer.address % 4096 == 0
        buffer.fill(1)
        buffer.copy_from(np.arange(8, dtype="uint8")[::2])
        assert buffer.as_array(3, "uint8", 2).get().tolist() == [4, 6, 1]
        assert cupy.from_dlpack(buffer).data.ptr == buffer.address
        assert buffer.__cuda_array_interface__["data"] == (buffer.address, False)
        on_host = mempool.Pool().allocate(64)
        on_host.copy_from(buffer)
        assert bytes(on_host)[:5] == b"\0\2\4\6\1"
        stats = mempool.stats("cuda")
        assert (stats.memcpy_count, stats.memset_count) == (1, 1)
        wrapped = mempool.Buffer.wrap(buffer.as_array(8, "uint8", 8))
        assert (wrapped.address, wrapped.nbytes) == (buffer.address + 8, 8)
        with pytest.raises(BufferError, match="cannot address"):
            memoryview(buffer)
        with pytest.raises(ValueError, match="aligned"):
            buffer.as_array(1, "float64", 4)

    run_cuda(script, allocator)


def test_pinned_arrays(run_cuda):
    def script():
        import cupy
        import numpy as np
        import pytest

        import mempool

        pool = mempool.Pool("pinned")
        large = pool.allocate((64 << 20) + 1)
        assert pool.total_bytes() <= large.nbytes * 1.04
        with pool:
            small, grown = np.arange(5), np.arange(5000)
            grown.resize(3_000_000)
        assert grown[4999] == 4999 and not grown[5000:].any()
        for array in (small, grown):
            assert cupy.cuda.runtime.pointerGetAttributes(array.ctypes.data).type == 1
            assert (cupy.asarray(array).get() == array).all()
        large.fill(9)
        del large, small, grown, array
        assert not pool.zeros(64 << 20, "uint8").any()
        pool.check()

        cupy.cuda.set_pinned_memory_allocator(pool.malloc)
        pool.limit = 100
        with pytest.warns(cupy._util.PerformanceWarning):
            assert cupy.asarray(np.arange(1000)).get()[-1] == 999
        pool.trim()
        assert pool.total_bytes() == 0

    run_cuda(script)


def test_pinned_arrays_grow_without_the_gil_beside_a_subinterpreter(run_cuda):
    module = "_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters"
    pytest.importorskip(module)

    def script(module):
        import numpy as np

        import mempool

        interpreter = __import__(module).create()
        with mempool.Pool("pinned"):
            assert np.fromstring("1 " * 50_000, sep=" ").sum() == 50_000
        __import__(module).destroy(interpreter)

    run_cuda(script, module)


def test_a_forked_child_leaves_the_device_alone(run_cuda):
    def script():
        import os
        import sys

        import pytest

        import mempool

        pools = [mempool.Pool("cuda"), mempool.Pool("pinned")]
        buffers = [pool.allocate(1000) for pool in pools]
        buffers[0].fill(5)
        if os.fork() == 0:
            buffers.clear()
            for pool in pools:
                pool.limit = None
                with pytest.raises(RuntimeError, match="fork"):
                    pool.allocate(1000)
                pool.trim()
            assert mempool.Pool().zeros(10).sum() == 0
            sys.exit()
        assert os.wait()[1] == 0 and buffers[0].as_array(1, "uint8").get() == 5

    assert run_cuda(script).stderr == ""


def test_arrays_may_outlive_the_driver(run_on_double):
    def script():
        import builtins

        import cuda_double
        import cupy

        import mempool

        mempool.install("cuda")
        builtins.kept = cupy.zeros(100), mempool.Pool("pinned").zeros(100)
        cuda_double.shut_down()

    assert run_on_double(script).stderr == ""


def test_what_is_missing_is_named(run_on_double):
    ask = "import mempool; mempool.Pool('cuda')"
    assert "device" in run_on_double(ask, status=1, devices=0).stderr.splitlines()[-1]
    without_cupy = f"import sys; sys.modules['cupy'] = None; {ask}"
    assert "needs CuPy" in run_on_double(without_cupy, status=1).stderr


def test_a_missing_driver_is_named(gpu_count):
    if gpu_count:
        pytest.skip("there is a driver")
    result = subprocess.run(
        [sys.executable, "-c", "import mempool; mempool.install('cuda')"],
        capture_output=True,
        text=True,
        env={**os.environ, "LD_LIBRARY_PATH": ""},
    )
    assert "cannot use device 'cuda'" in result.stderr and "driver" in result.stderr
