"""A block reaches another stream only once the first is done with it.

The double runs a stream's work only when something waits for it, so a missing wait shows as the
first stream's fill landing on top of the second's data.
"""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def hand_over(first, second, mapped=True, skip_wait=False):
    import contextlib
    import gc
    import threading

    import cupy

    import mempool

    pool, size = mempool.Pool("cuda", mapped=mapped), 16 << 20
    owned = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    streams = {
        "legacy": lambda: cupy.cuda.Stream.null,
        "per-thread": lambda: cupy.cuda.Stream.ptds,
        "explicit": owned.pop,
        "external": lambda: cupy.cuda.ExternalStream(owned[0].ptr),
    }
    arrays = []

    def produce():
        with streams[first]():
            arrays.append(pool.empty(size, "uint8"))
            arrays[0].data.memset_async(1, size)

    producer = threading.Thread(target=produce)
    producer.start()
    producer.join()
    consumer = streams[second]()
    owned.clear()  # The first stream is dropped before its array, which another thread frees.
    gc.collect()
    address = arrays.pop().data.ptr

    faults = contextlib.ExitStack()
    if skip_wait:
        import cuda_double

        faults.enter_context(cuda_double.ignoring_event_waits())
    with consumer, faults:
        b = pool.empty(size, "uint8")
        b.data.memset_async(2, size)
    assert b.data.ptr == address and pool.total_bytes() == size
    consumer.synchronize()
    cupy.cuda.Device().synchronize()
    assert (b[:100].get() == 2).all(), "corrupted"
    pool.check()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("explicit", "explicit"),
        ("explicit", "legacy"),
        ("legacy", "explicit"),
        ("per-thread", "per-thread"),
        ("per-thread", "explicit"),
        ("external", "explicit"),
    ],
)
def test_a_block_changes_streams_after_a_wait(run_cuda, first, second):
    run_cuda(hand_over, first, second)


def test_plain_blocks_wait_too(run_cuda):
    run_cuda(hand_over, "explicit", "explicit", False)


def test_without_the_wait_the_data_is_corrupted(run_on_double):
    assert (
        "corrupted" in run_on_double(hand_over, "explicit", "explicit", True, True, status=1).stderr
    )


def test_streams_in_turn_share_one_copy_and_the_host_never_waits(run_on_double):
    def script():
        import cuda_double
        import cupy

        import mempool

        pool = mempool.install("cuda")
        for stream in [cupy.cuda.Stream(non_blocking=True) for _ in range(4)]:
            with stream:
                cupy.zeros(256 << 20, "uint8")
        assert pool.total_bytes() == 256 << 20
        assert not any(count for name, count in cuda_double.calls().items() if "Synch" in name)

    run_on_double(script)


def test_streams_that_work_side_by_side_do_not_wait_for_each_other(run_on_double):
    def script():
        import cuda_double
        import cupy

        import mempool

        mempool.install("cuda")
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        for _ in range(10):
            arrays = []
            for stream in streams:
                with stream:
                    arrays.append(cupy.zeros(32 << 20, "uint8"))
        assert not any("Wait" in name for name in cuda_double.calls())

    run_on_double(script)


@pytest.mark.parametrize("recorded", [True, False])
def test_record_stream_protects_use_on_a_second_stream(run_on_double, recorded):
    def script(recorded):
        import cupy

        import mempool

        pool = mempool.install("cuda")
        own, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        with own:
            a = cupy.empty(1000, "uint8")
            if recorded:
                pool.record_stream(a[5:], second)
            a.data.memset_async(1, 1000, second)
            del a
            b = cupy.zeros(1000, "uint8")
        own.synchronize()
        second.synchronize()
        assert b.get().any() != recorded

    run_on_double(script, recorded)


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


@pytest.mark.parametrize("version", [12000, 13000])
@pytest.mark.parametrize("reading_device", [0, 1])
def test_a_third_stream_waits_for_a_reader_that_was_never_named(
    run_on_double, version, reading_device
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

    run_on_double(script, reading_device, version=version, devices=2)


def test_streams_that_take_turns_for_good_stop_waiting_for_each_other(run_on_double):
    def script():
        import cuda_double
        import cupy

        import mempool

        mempool.install("cuda")
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        for stream in streams * 20:
            with stream:
                cupy.zeros(32 << 20, "uint8")
        assert cuda_double.calls()["cuCtxWaitEvent"] == 2

    run_on_double(script)


def test_a_foreign_handle_may_die_and_name_another_stream(run_on_double):
    def script():
        import types

        import cupy

        import mempool

        def borrow(handle):
            if not hasattr(cupy.cuda.Stream, "from_external"):
                return cupy.cuda.ExternalStream(handle)
            owner = types.SimpleNamespace(__cuda_stream__=lambda: (0, handle))
            return cupy.cuda.Stream.from_external(owner)

        pool, runtime, arrays = mempool.install("cuda"), cupy.cuda.runtime, []
        for byte in 1, 2:
            handle = runtime.streamCreateWithFlags(1)
            with borrow(handle):
                del arrays[:1]
                arrays = [cupy.empty(100, "uint8"), cupy.empty(100, "uint8")]
                arrays[0].data.memset_async(byte, 100)
                pool.record_stream(arrays[1], cupy.cuda.Stream.null)
            runtime.streamDestroy(handle)
        cupy.cuda.Device().synchronize()
        assert (arrays[0].get() == 2).all()
        arrays.clear()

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

        pool = mempool.Pool("cuda:0")
        buffer = pool.allocate(800)
        buffer.fill(7)
        cupy.cuda.Device(0).synchronize()
        with cupy.cuda.Device(1):
            copy = cupy.empty(800, "uint8")
            runtime = cupy.cuda.runtime
            runtime.memcpyAsync(copy.data.ptr, buffer.address, 800, runtime.memcpyDefault, 0)
        del buffer
        assert pool.trim() and (copy.get() == 7).all()

    run_cuda(script, devices=2)
