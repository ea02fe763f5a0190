"""A block reaches another stream only once all are done with it, and `record_stream` holds it.

The double runs a stream's work only when something waits for it, so a missing wait shows as the
first stream's fill landing on top of the second's data.
"""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


@pytest.mark.parametrize(
    ("first", "second", "mapped"),
    [
        ("explicit", "explicit", True),
        ("explicit", "explicit", False),
        ("explicit", "legacy", True),
        ("legacy", "explicit", True),
        ("per-thread", "per-thread", True),
        ("external", "explicit", True),
    ],
)
def test_a_block_changes_streams_only_when_memory_is_full(run_cuda, first, second, mapped):
    def script(first, second, mapped):
        from concurrent.futures import ThreadPoolExecutor

        import cupy
        from slow_work import delay, fill

        import mempool

        pool, size = mempool.Pool("cuda", limit="20MiB", mapped=mapped), 16 << 20
        owned = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        streams = {
            "legacy": lambda: cupy.cuda.Stream.null,
            "per-thread": lambda: cupy.cuda.Stream.ptds,
            "explicit": owned.pop,
            "external": lambda: cupy.cuda.ExternalStream(owned[0].ptr),
        }
        producer, consumer = streams[first](), streams[second]()

        def produce():
            with producer:
                block = pool.malloc(size)
                delay(producer)
                fill(block, 1, size, producer)
                del block
                return pool.malloc(512)  # It keeps the growth from going back whole.

        with ThreadPoolExecutor(1) as thread:
            survivor = thread.submit(produce).result()
        with consumer:
            small = pool.zeros(1 << 20, "uint8")
            assert not survivor.ptr <= small.data.ptr < survivor.ptr + size
            large = pool.zeros(size - 512, "uint8")
            consumer.synchronize()
        cupy.cuda.Device().synchronize()
        assert not large.get().any() and pool.total_bytes() <= pool.limit
        pool.check()

    run_cuda(script, first, second, mapped)


@pytest.mark.parametrize("recorded", [True, False])
def test_record_stream_protects_use_on_a_second_stream(run_cuda, recorded):
    """Without it the data is spoilt, as under CuPy, which shows that these races are real."""

    def script(recorded):
        import cupy
        from slow_work import delay, fill

        import mempool

        pool = mempool.install("cuda")
        own, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        with own:
            a = cupy.empty(1000, "uint8")
            if recorded:
                pool.record_stream(a[5:], second)
            delay(second)
            fill(a.data, 1, 1000, second)
            del a
            b = cupy.zeros(1000, "uint8")
            assert not second.done
        own.synchronize()
        second.synchronize()
        assert b.get().any() != recorded

    run_cuda(script, recorded)


@pytest.mark.parametrize("mapped", [True, False])
def test_random_programs_keep_their_data(run_cuda, mapped):
    def script(mapped):
        import random

        import cupy

        import mempool

        pool, choose = mempool.Pool("cuda", limit="96MiB", mapped=mapped), random.Random(2)
        streams = [cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, cupy.cuda.Stream()]
        streams += [cupy.cuda.Stream(non_blocking=True) for _ in range(3)]
        live = []
        for turn in range(1500):
            if choose.random() < 0.02:
                streams[-1] = cupy.cuda.Stream(non_blocking=True)
            if choose.random() < 0.005:
                pool.trim()
                pool.check()
            with choose.choice(streams) as stream:
                buffer = pool.allocate(choose.randrange(1, 1 << choose.randrange(4, 24)))
            with choose.choice([stream, stream, choose.choice(streams)]) as user:
                buffer.fill(turn % 256)
            live.append((buffer, user, turn % 256))
            if len(live) > 10:
                buffer, user, byte = live.pop(choose.randrange(10))
                if choose.random() < 0.3:
                    with user:
                        assert (buffer.as_array(buffer.nbytes, "uint8").get() == byte).all()
            del buffer

    run_cuda(script, mapped)


@pytest.mark.parametrize("mapped", ["1", "0"])
@pytest.mark.parametrize("reading_device", [0, 1])
def test_a_third_stream_waits_for_a_reader_that_was_never_named(
    run_on_double, mapped, reading_device
):
    def script(reading_device):
        import cupy

        import mempool

        mempool.install("cuda")
        size = 5 << 30  # so that the block must be handed over
        source = cupy.empty(size, "uint8")
        source.data.memset_async(7, 100)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.Device(reading_device), cupy.cuda.Stream(non_blocking=True) as reader:
            copy = cupy.empty(100, "uint8")
            copy.data.copy_from_device_async(source.data, 100)
        del source
        with cupy.cuda.Stream(non_blocking=True) as writer:
            cupy.zeros(size, "uint8")
        writer.synchronize()
        assert (copy.get(reader) == 7).all()

    run_on_double(script, reading_device, env={"MEMPOOL_CUDA_MAPPED": mapped}, devices=2)


def test_a_recorded_stream_may_be_gone_before_the_block_is_used_again(run_on_double):
    def script():
        import cupy

        import mempool

        pool, runtime = mempool.install("cuda"), cupy.cuda.runtime
        handle, array = runtime.streamCreateWithFlags(1), cupy.empty(100, "uint8")
        runtime.memsetAsync(array.data.ptr, 1, 100, handle)
        pool.record_stream(array, cupy.cuda.ExternalStream(handle))
        runtime.streamDestroy(handle)
        del array
        zeros = cupy.zeros(100, "uint8")
        cupy.cuda.Stream.null.synchronize()
        cupy.cuda.Device().synchronize()
        assert not zeros.get().any()

    run_on_double(script)


@pytest.mark.parametrize("wraps", ["array", "buffer"])
def test_a_wrapper_keeps_the_order_of_the_block_beneath(run_on_double, wraps):
    def script(wraps):
        import cupy

        import mempool

        pool, side = mempool.Pool("cuda"), cupy.cuda.Stream(non_blocking=True)
        wrapper = mempool.Buffer.wrap(pool.allocate(800) if wraps == "buffer" else pool.empty(100))
        with side:
            wrapper.fill(7)
        del wrapper
        zeros = pool.zeros(100)
        cupy.cuda.Stream.null.synchronize()
        side.synchronize()
        assert not zeros.get().any()

    run_on_double(script, wraps)


def test_nothing_is_unmapped_while_a_peer_reads_it(run_cuda):
    def script():
        import cupy

        import mempool

        pool = mempool.Pool("cuda:0", mapped=True)
        buffer = pool.allocate("4MiB")
        buffer.fill(7)
        cupy.cuda.Device(0).synchronize()
        with cupy.cuda.Device(1):
            copy = cupy.empty(800, "uint8")
            runtime = cupy.cuda.runtime
            runtime.memcpyAsync(copy.data.ptr, buffer.address, 800, runtime.memcpyDefault, 0)
        del buffer
        assert pool.trim() and (copy.get() == 7).all()

    run_cuda(script, devices=2)
