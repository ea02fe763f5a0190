"""Whenever a random program is right under CuPy's pool, it is right under ours."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def compare(seeds, sabotaged=False):
    import contextlib
    import gc

    import cupy
    from random_programs import Program

    import mempool

    def outcomes(pinned_scope):
        for seed in range(seeds):
            yield Program(seed, pinned_scope).run(steps=250)
            gc.collect(0)
            cupy.cuda.Device().synchronize()
            cupy.get_default_memory_pool().free_all_blocks()

    right = [not wrong for wrong in outcomes(contextlib.nullcontext)]
    assert sum(right) >= 0.9 * seeds, "the programs must mostly keep to CuPy's rules"
    pool, pinned = mempool.install("cuda"), mempool.Pool("pinned")

    def as_if_there_were_one_stream(size):
        stream = cupy.cuda.get_current_stream()
        with stream if stream.ptr and stream.is_capturing() else cupy.cuda.Stream.null:
            return pool.malloc(size)

    if sabotaged:
        cupy.cuda.set_allocator(as_if_there_were_one_stream)
    for seed, wrong in enumerate(outcomes(lambda: pinned)):
        assert not (right[seed] and wrong), f"seed {seed} read {wrong}"
        pool.check()
        pinned.check()
    assert pool.stats().reuse_count > 20 * seeds and pinned.stats().allocation_count > seeds


@pytest.mark.parametrize("mapped", ["1", "0"])
def test_random_programs(run_cuda, mapped):
    run_cuda(compare, 15, env={"MEMPOOL_CUDA_MAPPED": mapped})


@pytest.mark.parametrize("settings", [{"version": 12000}, {"bytes": 700 << 20}])
def test_with_an_old_driver_or_a_small_device(run_on_double, settings):
    run_on_double(compare, 10, **settings)


def test_a_careless_allocator_is_caught(run_on_double):
    assert " read [" in run_on_double(compare, 10, True, status=1).stderr
