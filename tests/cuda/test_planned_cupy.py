"""Planned functions under CuPy. Kernels compute nothing on the double, so data comes from fills."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")

PRELUDE = """
import cupy, mempool, numpy, random, threading
N = 100_000

def filled(byte, size=N):
    array = cupy.empty(size, "uint8")
    array.data.memset_async(byte, size)
    return array

def copied(array):
    copy = cupy.empty_like(array)
    copy.data.copy_from_device_async(array.data, array.nbytes)
    return copy

def holds(array, byte):
    return (array.get() == byte).all()

def relay(byte, keep=id):
    array = filled(byte)
    keep(array)
    for _ in range(3):
        array = copied(array)
    return array

def warmed(function, *args):
    step = mempool.planned(function)
    for _ in range(3):
        step(*args)
    return step

def counted(step, *args):
    hits, fallbacks = step.hits, step.fallbacks
    step(*args)
    return step.hits - hits, step.fallbacks - fallbacks
"""

SETUPS = {
    "stock": "live_bytes = cupy.get_default_memory_pool().used_bytes",
    "installed": "pool = mempool.install('cuda'); live_bytes = lambda: pool.stats().current_usage",
}


@pytest.fixture(params=SETUPS)
def run(request, run_cuda):
    prelude = f"{PRELUDE}\n{SETUPS[request.param]}\nif True:"
    return lambda script, **options: run_cuda(prelude + script, **options)


def test_temporaries_come_from_an_arena_that_is_given_back(run):
    run("""
        allocator = cupy.cuda.get_allocator()
        step = warmed(relay, 0)
        assert counted(step, 1) == (3, 0)
        assert step.plan.size == 2 * (N + -N % 512)
        assert live_bytes() == 0 and cupy.cuda.get_allocator() is allocator
        assert counted(warmed(lambda: cupy.empty(0).size)) == (0, 0)

        kept = []
        results = [step(byte, kept.append if byte == 2 else id) for byte in range(10)]
        assert all(holds(result, byte) for byte, result in enumerate(results))
        assert counted(step, 1) == (3, 0)
        del step, results
        assert holds(kept[0], 2)
        kept.clear()
        assert live_bytes() == 0

        both = warmed(lambda: (numpy.empty(9).size, relay(1)))
        assert counted(both) == (4, 0) and len(both.lifetimes) == 3
        outer = warmed(lambda: copied(both()[1]))
        assert holds(outer(), 1)
    """)


def test_streams_never_share_an_arena(run):
    run("""
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
        step, results = warmed(relay, 0), []
        for byte in range(6):
            with streams[byte % 2]:
                results.append(step(byte))
        assert step.fallbacks == 4

        # The arena that a survivor pins still has work pending on the first stream.
        kept = []
        with streams[0]:
            results.append(step(6, kept.append))
        hits = step.hits
        with streams[1]:
            results.append(step(7))
        assert step.hits == hits

        def on_two_streams(byte):
            with streams[0]:
                first = copied(filled(byte))
            with streams[1]:
                return first, copied(filled(byte + 1))

        split = warmed(on_two_streams, 0)
        assert counted(split, 0) == (1, 1)
        results += split(8)
        cupy.cuda.Device().synchronize()
        assert all(holds(result, byte) for byte, result in enumerate(results))
    """)


def test_a_captured_call_is_left_to_the_allocator(run_cuda):
    run_cuda(f"""{PRELUDE}\nif True:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            step = warmed(relay, 0)
            hits = step.hits
            stream.begin_capture()
            result = step(5)
            graph = stream.end_capture()
            assert step.hits == hits
            graph.launch()
            assert holds(result, 5)
    """)


def test_a_range_waits_for_streams_that_were_recorded(run_cuda):
    run_cuda(f"""{PRELUDE}\nif True:
        own, side = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        pool = mempool.Pool("cuda")

        def export(byte, target):
            array = filled(byte)
            side.wait_event(own.record())
            with side:
                target.data.copy_from_device_async(array.data, N)
            pool.record_stream(array, side)
            del array
            filled(255)

        step = mempool.planned(export)
        with pool, own:
            targets = [cupy.empty(N, "uint8") for _ in range(4)]
            for byte, target in enumerate(targets):
                step(byte, target)
        own.synchronize()
        side.synchronize()
        assert step.hits == 6 and step.plan.size < 2 * N
        assert all(holds(target, byte) for byte, target in enumerate(targets))
    """)


def test_each_device_gets_its_own_arena(run):
    run(
        """
        step = warmed(relay, 0)
        with cupy.cuda.Device(1):
            devices = []
            result = step(3, lambda array: devices.append(array.device.id))
            assert devices == [1] and holds(result, 3)
        assert step.hits == 9
        """,
        devices=2,
    )


def test_a_refused_arena_is_not_an_error(run_cuda):
    run_cuda(f"""{PRELUDE}\nif True:
        pool, failure = cupy.cuda.MemoryPool(), MemoryError

        def small_blocks_only(size):
            if size > N:
                raise failure
            return pool.malloc(size)

        with cupy.cuda.using_allocator(small_blocks_only):
            step = warmed(relay, 0)
            assert holds(step(4), 4) and step.hits == 0
            failure = KeyboardInterrupt
            try:
                step(4)
            except KeyboardInterrupt:
                pass
            else:
                raise AssertionError("the interruption was lost")
    """)


def test_random_programs_keep_their_data(run):
    run("""
        def body(habit, rng, kept):
            live = {}
            for variable, size in habit:
                surprise = rng.random() < 0.01 and rng.choice(["skip", "grow", "keep"])
                if surprise == "skip":
                    continue
                if variable in live:
                    assert holds(*live[variable])
                    if surprise == "keep":
                        kept.append(live[variable])
                    del live[variable]
                byte = rng.randrange(256)
                live[variable] = filled(byte, size + 600 * (surprise == "grow")), byte
            assert all(holds(*each) for each in live.values())
            return live.popitem()[1]

        def program(seed):
            rng, kept = random.Random(seed), []
            with cupy.cuda.Stream(non_blocking=True):
                for call in range(60):
                    kept.append(step(habits[call // 20], rng, kept))
                    assert all(holds(*each) for each in kept)
                    del kept[:-4]

        from concurrent.futures import ThreadPoolExecutor
        rng = random.Random(0)
        habits = [
            [(rng.randrange(5), int(2 ** rng.uniform(0, 16))) for _ in range(20)] for _ in range(3)
        ]
        step = mempool.planned(body, time_limit=0)
        program(0)
        assert step.hits > 500 and step.fallbacks > 50
        with ThreadPoolExecutor(3) as threads:
            list(threads.map(program, range(1, 4)))
        assert live_bytes() == 0
    """)


def test_importing_cupy_does_not_make_a_numpy_function_use_cuda(run_on_double):
    run_on_double(f"""{PRELUDE}\nif True:
        import cuda_double
        with cuda_double.counting() as calls:
            assert counted(warmed(lambda: numpy.empty(9).size)) == (1, 0)
        assert not calls
    """)
