"""An interrupt at any instant leaves a scope either entered or left."""

import itertools
import sys
import threading

import numpy as np
import pytest

import mempool
from mempool._tracing.recording import running


def interrupted_everywhere(action):
    """Run `action` once for each place where a signal's handler could raise, raising there.

    Those are the start of a Python function and the return from a compiled one.
    """
    action()  # Imports are the interpreter's own affair.
    for place in itertools.count():
        passed = itertools.count()

        def profile(frame, event, function, place=place, passed=passed):
            # A profiler hears of a `with` statement's own call, and of closing a generator.
            is_safe = event == "call" and frame.f_code.co_name == "<genexpr>"
            is_safe |= getattr(function, "__name__", "") == "__enter__"
            if event in ("call", "c_return") and not is_safe and next(passed) == place:
                raise KeyboardInterrupt

        try:
            sys.setprofile(profile)
            action()
            sys.setprofile(None)
        except KeyboardInterrupt:
            yield
        else:
            assert place > 1 and next(passed) <= place, "an interrupt was swallowed"
            return


def test_a_pools_block():
    pool = mempool.Pool()

    def action():
        with pool, pool:
            pool.zeros(3)

    for _ in interrupted_everywhere(action):
        assert not pool.owns(np.empty(1000))
        with pytest.raises(RuntimeError, match="not entered"):
            pool.__exit__()


def test_managers_and_groups():
    manager = mempool.MemoryManager()
    layer = mempool.MemoryGroup(manager.intra_layer)
    nested = mempool.MemoryGroup(parent=layer)
    groups = manager.inter_layer_group, layer, nested
    for group in groups:
        tensor = group.manage(8)
        group.finish(tensor)

    def action():
        with manager, layer, nested:
            tensor.array[...] = 1

    for _ in interrupted_everywhere(action):
        assert not any(each.is_acquired for each in (manager, *groups))
        assert manager.intra_layer.pool_count == manager.inter_layer.pool_count == 0


def test_a_wait_for_a_pool():
    manager = mempool.OnDemandManager()
    held, waiting = mempool.MemoryGroup(manager), mempool.MemoryGroup(manager)
    held.finish(held.manage(8))
    waiting.finish(waiting.manage(8))
    manager.populate()
    holder = threading.Thread(target=held.acquire)
    holder.start()
    holder.join()

    def action():
        try:
            waiting.acquire(timeout=0.002)
        except TimeoutError:
            return

    for _ in interrupted_everywhere(action):
        assert not manager._sleepers and not waiting.is_acquired
    held.release()
    with waiting:
        assert waiting.is_acquired


def test_declaring_lifetimes():
    manager = mempool.OnDemandManager()
    group, tensors = mempool.MemoryGroup(manager), [None]

    def action():
        tensors[0] = group.manage(8)
        group.finish(tensors[0])

    for _ in interrupted_everywhere(action):
        try:
            group.finish(tensors[0])
        except RuntimeError as error:
            assert "already finished" in str(error)
    assert manager.required_bytes == 64


def test_tensor_tables():
    resources = mempool.ResourceManager()

    def action():
        with resources.borrow([2, 3]), resources.borrow(500, zero=True):
            pass
        resources.trim()

    for _ in interrupted_everywhere(action):
        assert mempool.TensorStatus.OCCUPIED not in resources.tensor_status_table.values()


def test_traces():
    traces = [None]

    def action():
        traces[0] = mempool.trace()
        with traces[0]:
            pass

    for _ in interrupted_everywhere(action):
        assert not running and "running" not in repr(traces[0])
        assert not mempool.default_pool().owns(np.empty(1000))


def test_spans():
    span = mempool.span("step")

    def action():
        with span:
            pass

    with mempool.trace() as trace:
        count = sum(np.empty(10).size // 10 for _ in interrupted_everywhere(action))
    assert trace.nodes[0].allocated_bytes == 80 * count
    assert {node.parent_id for node in trace.nodes[1:]} == {0}


def test_a_planned_function():
    made = []

    def action():
        made.append(mempool.planned(lambda: np.add(np.ones(1000), np.ones(1000)).sum()))
        made[-1]()

    for _ in interrupted_everywhere(action):
        step = made[-1]
        assert not mempool.default_pool().owns(np.empty(1000))
        assert [step() for _ in range(4)] == [2000] * 4
        assert step.hits and step.plan.size >= 24_000
