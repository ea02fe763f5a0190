"""The benchmark's loop bodies give the same results when planned, from tight arenas."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

import mempool

BENCH = Path(__file__).resolve().parents[2] / "bench"
WORKLOADS = runpy.run_path(str(BENCH / "features/planned_workloads.py"))
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(BENCH)
    aligned_peak = runpy.run_path(str(BENCH / "features/planned.py"))["aligned_peak"]


def after_two_calls(step, state):
    return step(step(state))


@pytest.mark.parametrize("make", WORKLOADS["FIXED_SHAPES"] + WORKLOADS["DATA_DEPENDENT_SHAPES"])
def test_a_loop_body(make):
    if make.__name__ in ("black_scholes", "sparse_cg"):
        pytest.importorskip("scipy")
    plain, state = make(np.random.default_rng(0))
    expected = plain(after_two_calls(plain, state))

    function, state = make(np.random.default_rng(0))
    step = mempool.planned(function)
    state = after_two_calls(step, state)
    fallbacks = step.fallbacks
    assert pickle.dumps(step(state)) == pickle.dumps(expected)
    if make in WORKLOADS["FIXED_SHAPES"]:
        assert step.fallbacks == fallbacks
    assert step.plan.size <= 1.02 * aligned_peak(step.lifetimes, 64)
