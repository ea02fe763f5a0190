"""The planner against brute force."""

import random
from dataclasses import replace

import pytest
from plan_oracle import (
    assert_valid,
    least_blob_total,
    least_height,
    peak,
    random_lifetimes,
)

import mempool

# Every search here ends by proof, long before this.
NO_HURRY = 600


def assert_optimum(lifetimes: list[mempool.Lifetime], affinity: str, best: int) -> mempool.Plan:
    plan = mempool.plan(lifetimes, affinity, time_limit=NO_HURRY)
    assert_valid(lifetimes, plan)
    assert (plan.size, plan.optimal, plan.lower_bound) == (best, True, peak(lifetimes))
    assert mempool.plan(lifetimes, affinity, best, NO_HURRY).size == best
    if best:
        with pytest.raises(mempool.CapacityError, match="proved impossible") as refusal:
            mempool.plan(lifetimes, affinity, best - 1, NO_HURRY)
        assert refusal.value.proved
    return plan


@pytest.mark.parametrize(
    "features",
    [
        "",
        "alignment",
        "fixed",
        "gaps",
        "gaps windows",
        "alignment fixed",
        "alignment fixed gaps windows",
    ],
)
def test_offset_plans_match_brute_force(features: str) -> None:
    rng = random.Random(features)
    for _ in range(250):
        lifetimes = random_lifetimes(rng, rng.randint(1, 7), features)
        assert_optimum(lifetimes, "offset", least_height(lifetimes))


@pytest.mark.parametrize("features", ["", "alignment", "gaps", "alignment gaps windows"])
def test_blob_plans_match_brute_force(features: str) -> None:
    rng = random.Random(features)
    for _ in range(200):
        lifetimes = random_lifetimes(rng, rng.randint(1, 8), features)
        plan = assert_optimum(lifetimes, "blob", least_blob_total(lifetimes))
        assert plan.blobs is not None and plan.blob_sizes is not None
        assert plan.blob_sizes == sorted(plan.blob_sizes, reverse=True)
        assert sum(plan.blob_sizes) == plan.size
        assert plan.offsets == [sum(plan.blob_sizes[:blob]) for blob in plan.blobs]


def test_common_alignment_matches_brute_force() -> None:
    rng = random.Random(0)
    for _ in range(200):
        alignment = rng.randint(2, 4)
        lifetimes = [replace(each, alignment=alignment) for each in random_lifetimes(rng, 6, "")]
        assert_optimum(lifetimes, "offset", least_height(lifetimes))


def test_buffers_can_interlock() -> None:
    # Each is above the other at one time, so no bottom-up order builds this plan.
    lifetimes = [
        mempool.Lifetime("a", 0, 2, 2, gaps=[(0, 1, 0, 1), (1, 2, 1, 2)]),
        mempool.Lifetime("b", 0, 2, 2, gaps=[(0, 1, 1, 2), (1, 2, 0, 1)]),
    ]
    assert assert_optimum(lifetimes, "offset", 2).offsets == [0, 0]


@pytest.mark.parametrize("affinity", ["offset", "blob"])
def test_chain_costs_its_peak(affinity: str) -> None:
    chain = [mempool.Lifetime(i, i, i + 2, size) for i, size in enumerate((100, 1, 1, 100))]
    assert_optimum(chain, affinity, 101 if affinity == "offset" else 102)
