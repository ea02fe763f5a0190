"""Whenever a random program is right under CuPy's pool, and fits, the same holds under ours.

A program runs under both, and at every step ours must have put each block where CuPy's could have,
must add no race and no wait, and must fit. Two things are chance, and the comparison of a careless
program stops at the first. CuPy picks among gaps of equal size by the address of a Python object,
so the runs may place a block differently though both places are allowed. And a device may be full
for CuPy, which then waits, while we still have room. A careful program owes nothing to either.
"""

import ast
from collections import Counter

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def compare(seeds, carelessness, limit=0, with_graphs=False, sabotaged=False):
    from collections import Counter
    from types import SimpleNamespace

    import cupy
    from random_programs import Program
    from slow_work import cuda_double

    import mempool

    def run(seed, length, pool, *pinned):
        pool.set_limit(limit)
        program = Program(seed, carelessness, pool, *pinned)
        steps = program.run(length, with_graphs)
        assert not limit or pool.total_bytes() <= limit
        program.end()
        for each in pool, *pinned:
            getattr(each, "check", int)()
            each.free_all_blocks()
        return steps

    def ignoring_streams(pool):
        def malloc(size):
            with cupy.cuda.Stream.null:
                return pool.malloc(size)

        methods = ("set_limit", "total_bytes", "free_all_blocks")
        return SimpleNamespace(malloc=malloc, **{name: getattr(pool, name) for name in methods})

    def is_right(steps):
        return not any(step.races or step.wrong for step in steps)

    length, seen = 150, Counter()
    for seed in range(seeds):
        theirs = run(seed, length, cupy.cuda.MemoryPool(), cupy.cuda.PinnedMemoryPool())
        pool = ignoring_streams(mempool.Pool("cuda")) if sabotaged else mempool.Pool("cuda")
        reached = min(len(theirs), length)
        ours = run(seed, reached, pool, mempool.Pool("pinned"), mempool.Pool("pinned"))
        assert carelessness or (is_right(theirs) and is_right(ours)), f"seed {seed} went wrong"
        if not cuda_double:  # Waits cannot be seen, nor so when growths are freed.
            assert len(ours) > length
            continue
        for name, steps in ("CuPy", theirs), ("mempool", ours):
            stray = next((step for step in steps if None in step.places), None)
            # Once the device has been waited for, any idle bytes will do.
            assert not stray or (steps is ours and stray.waited), f"{name} strayed in seed {seed}"
        for number, their in enumerate(theirs):
            where = f"at step {number} of seed {seed}"
            assert number < len(ours), f"only CuPy's fits {where}"
            our = ours[number]
            assert our.waited <= their.waited or our.name == "trim", f"a new wait {where}"
            assert our.waited >= their.waited or not limit, f"a wait is missing {where}"
            if our.places != their.places or our.waited < their.waited:
                seen["parted by chance"] += 1
                break
            assert our.races <= their.races, f"a new race {where}"
            seen["full"] += their.waited and their.name != "trim"
            seen["steps"] += 1
        else:
            if len(theirs) > length and is_right(theirs):
                assert is_right(ours), f"seed {seed} went wrong"
                seen["right"] += 1
            seen["wrong"] += not is_right(theirs)
    print(dict(seen))


def outcomes(result):
    return Counter(ast.literal_eval(result.stdout))


modes = pytest.mark.parametrize("mapped", ["1", "0"])


@modes
def test_careful_programs(run_cuda, mapped):
    run_cuda(compare, 8, 0, 0, True, env={"MEMPOOL_CUDA_MAPPED": mapped})


@pytest.mark.parametrize(("mapped", "version"), [("1", 13000), ("0", 12000)])
def test_careless_programs(run_on_double, mapped, version):
    env = {"MEMPOOL_CUDA_MAPPED": mapped}
    seen = outcomes(run_on_double(compare, 30, 0.1, 0, True, env=env, version=version))
    assert seen["right"] and seen["wrong"] and seen["steps"] > 2000, seen


@modes
@pytest.mark.parametrize("short_of", ["limit", "device"])
def test_programs_that_fill_memory(run_on_double, mapped, short_of):
    limit, size = (100 << 20, 8 << 30) if short_of == "limit" else (0, 100 << 20)
    env = {"MEMPOOL_CUDA_MAPPED": mapped}
    seen = outcomes(run_on_double(compare, 30, 0.15, limit, env=env, bytes=size))
    assert seen["right"] and seen["full"] >= 10, seen


def test_an_allocator_that_ignores_streams_is_caught(run_on_double):
    assert "went wrong" in run_on_double(compare, 5, 0, 0, False, True, status=1).stderr
    assert "mempool strayed" in run_on_double(compare, 5, 0.15, 0, False, True, status=1).stderr
