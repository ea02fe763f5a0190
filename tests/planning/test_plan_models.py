"""`plan_model` on random graphs: run out of the arena, and against every order."""

import itertools
import random

import numpy as np
import pytest

import mempool

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from onnx_arena import ArenaRuntime, session_for  # noqa: E402
from random_models import PLAIN, random_model  # noqa: E402

SHARES = ("none", "views", "in-place")


@pytest.mark.parametrize("seed", range(30))
def test_results_out_of_the_arena_are_onnx_runtimes(seed):
    model, feeds = random_model(seed, 18)
    untouched = model.SerializeToString()
    expected, runtime = session_for(model).run(None, feeds), ArenaRuntime(model)
    for share, reorder in itertools.product(SHARES, (False, True)):
        affinity = "blob" if seed % 5 == 0 else "offset"
        plan = mempool.plan_model(
            model, share=share, reorder=reorder, affinity=affinity, time_limit=0.01, threads=1
        )
        assert sorted(plan.order) == list(range(len(model.graph.node)))
        assert sum(plan.peak.values()) == plan.lower_bound
        assert plan.savings.get("reorder", 0) >= 0
        for found, wanted in zip(runtime.run(plan, feeds, share), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)
    reordered = session_for(plan.reordered_model()).run(None, feeds)
    assert all(map(np.array_equal, reordered, expected))
    assert model.SerializeToString() == untouched


def valid_orders(nodes, made, order=()):
    if len(order) == len(nodes):
        yield order
    for index, node in enumerate(nodes):
        if index not in order and made.issuperset(node.input):
            yield from valid_orders(nodes, made | {*node.output}, (*order, index))


@pytest.mark.parametrize("seed", range(24))
def test_no_order_of_a_small_graph_is_better(seed):
    model, _ = random_model(seed, 6, (*PLAIN, "reduce", "split"))
    share, graph = SHARES[seed % 3], model.graph
    plan = mempool.plan_model(model, share=share, reorder=True, time_limit=60, threads=1)
    nodes, peaks = list(graph.node), []
    for order in valid_orders(nodes, {value.name for value in (*graph.input, *graph.initializer)}):
        del graph.node[:]
        graph.node.extend(nodes[index] for index in order)
        peaks.append(mempool.plan_model(model, share=share, time_limit=0).lower_bound)
    assert plan.order_optimal and plan.lower_bound == min(peaks)


def branches(count, choose):
    """Each widens the input and narrows it again, but the file widens them all first."""
    widths = [choose.randint(100, 200) for _ in range(count)]
    lines = [f"wide{i} = Tile(x, n{width})" for i, width in enumerate(widths)]
    lines += [f"sum{i} = ReduceSum(wide{i})" for i in range(count)]
    lines += [f"total{i + 1} = Add({f'total{i}' if i else 'x'}, sum{i})" for i in range(count)]
    repeats = ", ".join(f"int64[1] n{width} = {{{width}}}" for width in set(widths))
    text = f"g (float[1] x) => (float[1] total{count}) <{repeats}> {{ {' '.join(lines)} }}"
    return onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text), max(widths)


def test_ten_thousand_nodes_in_the_worst_order():
    model, widest = branches(3334, random.Random(0))
    plan = mempool.plan_model(model, reorder=True, time_limit=0.5)
    assert plan.size <= 4 * (widest + 3)
    assert plan.savings["reorder"] > 3334 * 4 * 100


def test_an_exception_from_progress_ends_the_search_for_an_order():
    def interrupt(size, lower_bound):
        raise KeyboardInterrupt

    model, _ = random_model(1, 400, PLAIN)
    with pytest.raises(KeyboardInterrupt):
        mempool.plan_model(model, reorder=True, time_limit=600, progress=interrupt)
