"""The graph that trace(), span() and attach() give."""

import asyncio
import dataclasses
import gc
import inspect
import random
import threading
import weakref

import numpy as np
import pytest

import mempool


def block(nbytes):
    return np.empty(nbytes, np.uint8)


def by_name(trace):
    return {node.name: node for node in trace.nodes}


def figures(node):
    return node.allocated_bytes, node.peak_live_bytes, node.residual_bytes


def test_bytes_are_direct_simultaneous_and_outliving():
    with mempool.trace() as trace:
        earlier = block(5000)
        with mempool.span("outer", kind="module"):
            kept = [block(100)]
            with mempool.span("inner"):
                del earlier
                block(700)
                passed_up = block(30)
                kept.append(passed_up[:5])
            dropped_later = block(9)
        del dropped_later
    nodes = by_name(trace)
    assert figures(nodes["inner"]) == (730, 700, 30)
    assert figures(nodes["outer"]) == (109, 800, 139)
    assert figures(nodes["trace"]) == (5000, 5100, 130)
    assert [(node.id, node.parent_id, node.kind) for node in trace.nodes] == [
        (0, None, "root"),
        (1, 0, "module"),
        (2, 1, "function"),
    ]
    outer, inner = nodes["outer"], nodes["inner"]
    assert outer.host_self_time_ns == outer.host_total_time_ns - inner.host_total_time_ns
    assert (inner.shape, inner.dtype, inner.device, inner.dense_bytes) == (None,) * 4
    with pytest.raises(dataclasses.FrozenInstanceError):
        inner.name = "other"


@pytest.mark.parametrize("seed", range(5))
def test_random_programs_agree_with_a_recount(seed):
    choices, live, expected = random.Random(seed), [], {}

    def held(name):
        return sum(array.nbytes for owners, array in live if name in owners)

    def run(outer):
        name = f"span {len(expected)}"
        owners, counts = (*outer, name), expected.setdefault(name, [0, 0, 0])
        with mempool.span(name):
            for _ in range(choices.randrange(12)):
                action = choices.random()
                if action < 0.25 and len(owners) < 5:
                    run(owners)
                elif action < 0.55 and live:
                    del live[choices.randrange(len(live))]
                else:
                    live.append((owners, block(choices.randrange(1, 100_000))))
                    counts[0] += live[-1][1].nbytes
                    for owner in owners:
                        expected[owner][1] = max(expected[owner][1], held(owner))
        counts[2] = held(name)

    with mempool.trace() as trace:
        for _ in range(10):
            run(())
    assert {node.name: list(figures(node)) for node in trace.nodes[1:]} == expected


def test_tensors_have_only_dense_figures_and_a_producer():
    with mempool.trace() as trace:
        with mempool.span("make", kind="op") as span:
            x = np.empty((4, 5), np.float32)
            span.attach("x", x)
        with mempool.span("use") as span:
            span.attach("view", np.broadcast_to(x[1], (1000, 5)))
        reference = weakref.ref(x)
        del x
        assert reference() is None
    nodes = by_name(trace)
    view, make = nodes["view"], nodes["make"]
    assert (view.kind, view.shape, view.dtype, view.device) == (
        "tensor",
        (1000, 5),
        "float32",
        "cpu",
    )
    assert (view.dense_bytes, view.host_total_time_ns, figures(view)) == (20000, None, (None,) * 3)
    assert (make.shape, make.dense_bytes, figures(make)) == ((4, 5), 80, (80, 80, 80))
    assert (make.id, view.id, "data") in trace.edges
    assert (nodes["use"].id, view.id, "call") in trace.edges


def test_an_exception_closes_spans_and_keeps_the_graph():
    with pytest.raises(MemoryError), mempool.trace() as trace, mempool.span("failing"):
        block(10)
        block(2**50)
    assert [(node.error, node.peak_live_bytes) for node in trace.nodes] == [("MemoryError", 10)] * 2
    assert trace.devices["cpu"].last_refusal.requested_bytes == 2**50


def test_threads_keep_their_own_parents_and_credit_the_allocating_span():
    arrays, barrier = {}, threading.Barrier(4)

    def work(number):
        with mempool.span(f"outer {number}"), mempool.span(f"inner {number}"):
            arrays[number] = block(1000 + number)
            barrier.wait()
            del arrays[(number + 1) % 4]
            for _ in range(2000):
                block(8)
            barrier.wait()

    with mempool.trace() as trace:
        threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    nodes = by_name(trace)
    for number in range(4):
        inner = nodes[f"inner {number}"]
        assert inner.parent_id == nodes[f"outer {number}"].id
        assert (inner.allocated_bytes, inner.residual_bytes) == (17000 + number, 0)


def test_overlapping_tasks_count_once_in_self_time():
    @mempool.span("task")
    async def task(nbytes):
        await asyncio.sleep(0)
        array = block(nbytes)
        await asyncio.sleep(0)
        return array.nbytes

    async def main():
        with mempool.span("gather"):
            return await asyncio.gather(task(100), task(2000))

    with mempool.trace() as trace:
        assert asyncio.run(main()) == [100, 2000]
    _, gather, first, second = trace.nodes
    assert inspect.iscoroutinefunction(task)
    assert (first.parent_id, second.parent_id) == (gather.id, gather.id)
    assert [figures(each) for each in (gather, first)] == [(0, 2100, 0), (100, 100, 0)]
    union = second.start_ns + second.host_total_time_ns - first.start_ns
    assert gather.host_self_time_ns == gather.host_total_time_ns - union


def test_a_task_that_outlives_its_span_charges_the_next_one_out():
    async def late():
        block(64)

    async def main():
        with mempool.span("outer"):
            with mempool.span("starter"):
                task = asyncio.create_task(late())
            await task

    with mempool.trace() as trace:
        asyncio.run(main())
    assert [node.allocated_bytes for node in trace.nodes] == [0, 64, 0]


def test_decorators_name_themselves_and_recurse():
    @mempool.span
    def descend(depth):
        """Documented."""
        return descend(depth - 1) if depth else "bottom"

    assert (descend(2), descend.__doc__) == ("bottom", "Documented.")
    with mempool.trace() as trace:
        descend(2)
    assert [node.parent_id for node in trace.nodes] == [None, 0, 1, 2]
    assert trace.nodes[1].name.endswith("descend")


def test_traces_nest():
    with mempool.trace() as outer:
        with mempool.span("before"), mempool.trace() as inner, mempool.span("both"):
            block(50)
        block(3)
    assert [(node.name, node.allocated_bytes) for node in inner.nodes] == [
        ("trace", 0),
        ("both", 50),
    ]
    assert [node.allocated_bytes for node in outer.nodes] == [3, 0, 50]


def test_a_trace_leaves_installation_as_the_program_set_it():
    pool = mempool.default_pool()
    with mempool.trace():
        inside = block(10)
    assert pool.owns(inside) and not pool.owns(block(10))
    try:
        with mempool.trace():
            mempool.install()
        assert pool.owns(block(10))
        with mempool.trace() as trace:
            mempool.uninstall()
            block(10)
        assert trace.nodes[0].allocated_bytes == 10 and not pool.owns(block(10))
    finally:
        mempool.uninstall()


def test_every_pool_is_seen_and_earlier_arrays_are_not():
    pool = mempool.Pool()
    earlier = pool.empty(4096, np.uint8)
    with mempool.trace() as trace:
        del earlier
        buffer = pool.allocate(300)
    assert figures(trace.nodes[0]) == (buffer.nbytes,) * 3
    assert trace.devices["cpu"].earlier_bytes >= 4096


def test_resizing_without_the_gil_keeps_its_span_and_line():
    with mempool.trace() as trace, mempool.span("parse"):
        values = np.fromstring("1 " * 20000, sep=" ")
    assert trace.nodes[1].residual_bytes == values.nbytes
    assert trace.nodes[0].allocated_bytes == 0
    assert "outside Python" not in trace.report()


def test_long_runs_are_thinned_and_capped_but_exact():
    with mempool.trace(max_nodes=10) as trace, mempool.span("loop"):
        for step in range(30_000):
            with mempool.span("step"):
                block(5000 if step == 12_345 else 8)
    device = trace.devices["cpu"]
    assert (device.allocation_count, device.allocated_bytes) == (30_000, 29_999 * 8 + 5000)
    assert device.peak_bytes == max(sample.live_bytes for sample in device.timeline) == 5000
    assert len(device.timeline) <= 3 * 4096 and len(trace.nodes) == 10
    assert sum(node.allocated_bytes for node in trace.nodes) == device.allocated_bytes
    assert "host memory was thinned" in str(trace) and "29,992 spans" in str(trace)


def test_code_that_dies_during_the_trace_is_still_named():
    with mempool.trace() as trace:
        for number in range(50):
            exec(
                compile("np.empty(size)", f"<cell {number}>", "exec"),
                {"np": np, "size": number + 1},
            )
            gc.collect(0)
    assert all(f"<cell {number}>:1" in trace.report(top=50) for number in range(50))


def test_a_deep_stack_keeps_its_innermost_frames():
    def descend(depth):
        return descend(depth - 1) if depth else block(77)

    with mempool.trace() as trace:
        descend(400)
    assert "in block" in str(trace) and "too deep" in str(trace)


def test_attached_tensors_can_be_analysed_unseen():
    with mempool.trace(sparsity=True) as trace, mempool.span("layer") as span:
        mask = np.zeros((300, 300))
        np.fill_diagonal(mask, 1)
        span.attach("mask", mask)
        span.attach("words", np.empty(1, "U1"))
    advice = mempool.recommend_optimizations(mempool.analyze_sparsity(mask))[0]
    report = " ".join(str(trace).split())
    assert f"Tensor layer > mask is 99.7% zeros. {advice}" in report and "not analysed" in report
    assert trace.nodes[1].peak_live_bytes < mask.nbytes + 100


def test_misuse_is_named():
    with pytest.raises(ValueError, match="kind is one of"):
        mempool.span("x", kind="layer")
    with pytest.raises(TypeError, match="name must be text"):
        mempool.span(3)
    with pytest.raises(TypeError, match="generator"):
        mempool.span("x")(lambda: (yield))
    with pytest.raises(ValueError, match="max_nodes"):
        mempool.trace(max_nodes=0)
    with mempool.trace() as trace, mempool.span("x") as span:
        with pytest.raises(TypeError, match="not list"):
            span.attach("y", [1])
        with pytest.raises(RuntimeError, match="already open"):
            span.__enter__()
        with pytest.raises(RuntimeError, match="has ended"):
            trace.report()
    with pytest.raises(RuntimeError, match="only once"):
        trace.__enter__()
