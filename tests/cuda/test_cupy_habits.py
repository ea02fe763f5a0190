"""CuPy's default pools, limits and hooks go on working."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def test_the_default_pools_answer_for_ours_through_earlier_references(run_cuda):
    def script():
        import cupy
        import pytest

        import mempool

        default, pinned = cupy.get_default_memory_pool(), cupy.get_default_pinned_memory_pool()
        early = default.malloc(512)
        default.set_limit(64 << 20)
        pool = mempool.install("cuda")
        assert isinstance(default, cupy.cuda.MemoryPool) and pool.limit == 64 << 20
        assert cupy.cuda.get_allocator() == default.malloc
        array = cupy.empty(30 << 20, "uint8")
        assert default.used_bytes() == array.nbytes + 512 and pool.owns(default.malloc(1))
        del array, early
        assert default.free_bytes() == default.total_bytes() > 30 << 20 and default.n_free_blocks()
        default.free_all_blocks()
        assert default.total_bytes() == pool.total_bytes() == 0
        default.set_limit(size=1e7)
        assert default.get_limit() == pool.limit == 10**7
        with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
            cupy.empty(10**7 + 1, "uint8")
        default.set_limit(0)
        cupy.empty(100 << 20, "uint8")

        cupy.cuda.alloc_pinned_memory(8 << 20)
        assert pinned.n_free_blocks() == 1
        pinned.free_all_blocks()
        assert mempool.stats("pinned").reserved_bytes == 0

        mempool.uninstall()
        array = cupy.empty(512, "uint8")
        assert default.used_bytes() == array.nbytes and not pool.owns(default.malloc(1))
        cupy.cuda.alloc_pinned_memory(100)
        assert mempool.stats("pinned").reserved_bytes == 0

    run_cuda(script)


def test_either_cache_goes_before_the_other_pool_refuses(run_on_double):
    def script():
        import cuda_double
        import cupy

        import mempool

        ours, size = mempool.Pool("cuda"), 5 << 30
        for theirs in cupy.get_default_memory_pool(), cupy.cuda.MemoryPool():
            ours.malloc(size)
            theirs.malloc(size)
            assert ours.total_bytes() == 0
        theirs.free_all_blocks()
        cupy.empty(size, "uint8")
        ours.malloc(size)
        cupy.get_default_memory_pool().free_all_blocks()  # as cuFFT's plans do before they retry
        assert cuda_double.used_bytes() == 0

    run_on_double(script)


def test_hooks_hear_what_they_would_from_cupys_pool(run_cuda):
    def script():
        import cupy

        import mempool

        def heard():
            events, names = [], {0: 0}

            def note(event):
                def method(self, **facts):
                    for key in {"mem_ptr", "pmem_id"} & facts.keys():
                        facts[key] = key, names.setdefault(facts[key], key)
                    events.append((event, facts))

                return method

            steps = [
                f"{a}_{b}process" for a in ("malloc", "alloc", "free") for b in ("pre", "post")
            ]
            with type("Hook", (cupy.cuda.MemoryHook,), {step: note(step) for step in steps})():
                for size in 1000, 1000, 0:
                    cupy.cuda.alloc(size)
            return events

        expected = heard()
        mempool.install("cuda")
        assert heard() == expected and len(expected) == 12

    run_cuda(script)


def test_an_interrupt_leaves_scopes_captures_and_installing_usable(run_on_double):
    def script(folder):
        import sys

        import cupy

        import mempool

        sys.path.append(folder)
        from test_interrupts import interrupted_everywhere

        pool, stream = mempool.Pool("cuda"), cupy.cuda.Stream()
        step = mempool.planned(lambda: cupy.empty(100).size)

        def action():
            with pool, stream:
                mempool.install("cuda")
                step()
                stream.begin_capture()
                stream.end_capture()
                mempool.uninstall("cuda")

        for _ in interrupted_everywhere(action):
            cupy.cuda.Stream.null.use()
            if stream.is_capturing():
                stream.end_capture()
            assert not pool.owns(cupy.empty(1))
            assert mempool.install("cuda").owns(cupy.empty(1))
            mempool.uninstall()
            assert not mempool.default_pool("cuda").owns(cupy.empty(1))
            pool.trim()
            assert pool.total_bytes() == 0

    run_on_double(script, str(Path(__file__).parents[1]))
