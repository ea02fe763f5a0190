"""`mempool.plan`: its inputs, its errors, and how a search ends."""

import pickle
import random
import signal
import threading
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
from plan_oracle import hard_rows

import mempool
from mempool import Lifetime

ROWS = [(0, 2, 100), (1, 3, 50), (2, 4, 100)]


def test_arrays_tuples_and_lifetimes_agree() -> None:
    plan = mempool.plan(Lifetime(f"t{i}", *row) for i, row in enumerate(ROWS))
    assert (plan.size, plan.lower_bound, plan.optimal, plan.blobs) == (150, 150, True, None)
    assert plan == mempool.plan(ROWS) == mempool.plan(np.array(ROWS, np.uint8, order="F"))


def test_sizes_may_be_text() -> None:
    plan = mempool.plan([Lifetime("a", 0, 1, "1KiB")], mempool.MemoryAffinity.BLOB, "1 MB")
    assert plan.blob_sizes == [1024]


@pytest.mark.parametrize("affinity", ["offset", "blob"])
@pytest.mark.parametrize(
    ("rows", "size"),
    [([], 0), (np.empty((0, 3)), 0), ([(0, 5, 0)], 0), ([(3, 3, 8), (3, 3, 9)], 9)],
)
def test_nothing_live_is_fine(affinity: str, rows: Any, size: int) -> None:
    plan = mempool.plan(rows, affinity)
    assert (plan.size, plan.lower_bound, plan.optimal) == (size, 0, True)
    assert plan.offsets == [0] * len(rows)


@pytest.mark.parametrize("affinity", ["offset", "blob"])
def test_extreme_times_and_sizes(affinity: str) -> None:
    rows = [(-(2**63), 2**63 - 1, 2**62), (-5, 0, 2**61), (0, 5, 2**61 - 2)]
    assert mempool.plan(rows, affinity).size == 2**62 + 2**61


def test_common_alignment_combines_with_a_buffers_own() -> None:
    plan = mempool.plan([Lifetime(i, 0, 1, 1, alignment=3) for i in range(3)], alignment=4)
    assert sorted(plan.offsets) == [0, 12, 24]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([Lifetime("a", 0, 1, 1), Lifetime("a", 0, 1, 1)], r"row 1 \(id 'a'\): duplicate id"),
        ([Lifetime("a", 0, 1, -1)], "id 'a'.*negative"),
        ([Lifetime("a", 2, 1, 1)], "upper 1 is below lower 2"),
        ([Lifetime("a", 0, 2**63, 1)], "does not fit in 64 bits"),
        ([Lifetime("a", 0, 1, 1, alignment=0)], "alignment 0"),
        ([Lifetime("a", 0, 1, 1, alignment=4, offset=2)], "not a multiple of the alignment, 4"),
        ([Lifetime("a", 0, 4, 1, gaps=[(3, 5)])], "does not lie within"),
        ([Lifetime("a", 0, 4, 1, gaps=[(0, 2), (1, 3)])], "overlaps another"),
        ([Lifetime("a", 0, 4, 1, gaps=[(0, 2, 0, 2)])], "needs bytes 0 to 2"),
        ([Lifetime("a", 0, 2, 8, offset=0), Lifetime("b", 1, 3, 8, offset=4)], "'b'.*clashes.*'a'"),
        (np.array([(0, 1, 1), (0, 1, -1)]), "row 1: size -1 is negative"),
        (np.array([(0, 1, 2**62)] * 3), "row 1: .* 64 bits"),
        (np.array([(0, 1, 2**63)], np.uint64), "row 0: .* past"),
        (np.zeros((2, 4), int), r"shape is \(2, 4\)"),
        (np.broadcast_to(0, (5_000_001, 3)), "5,000,000"),
    ],
)
def test_bad_values_name_the_row_and_cause(rows: Any, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        mempool.plan(rows)


@pytest.mark.parametrize("rows", [[(0, 1, 1.5)], [(0.5, 1, 1)], np.ones((1, 3)), ["a"], "x.csv", 3])
def test_wrong_types_are_refused(rows: Any) -> None:
    with pytest.raises(TypeError, match=r"integer|Lifetime"):
        mempool.plan(rows)


@pytest.mark.parametrize(
    "option",
    [{"affinity": "x"}, {"capacity": -1}, {"time_limit": np.nan}, {"threads": 0}, {"alignment": 0}],
)
def test_bad_options_are_named(option: dict[str, Any]) -> None:
    with pytest.raises(ValueError, match=next(iter(option)).replace("_", " ")):
        mempool.plan(ROWS, **option)


def test_blob_plans_refuse_fixed_offsets() -> None:
    with pytest.raises(ValueError, match="blob plan cannot honour"):
        mempool.plan([Lifetime("a", 0, 1, 1, offset=0)], "blob")


def test_running_out_of_time_proves_nothing() -> None:
    first = mempool.plan(hard_rows(1), time_limit=0)
    assert not first.optimal
    with pytest.raises(mempool.CapacityError, match="out of time") as refusal:
        mempool.plan(hard_rows(1), capacity=first.lower_bound, time_limit=0)
    copy = pickle.loads(pickle.dumps(refusal.value))
    assert not copy.proved and copy.plan.size > copy.capacity


def scattered_rows(seed: int) -> list[tuple[int, int, int]]:
    rng = random.Random(seed)
    starts = rng.choices(range(60), k=150)
    return [(start, start + rng.randint(1, 20), rng.randint(1, 999)) for start in starts]


@pytest.mark.parametrize("option", [{"threads": 1.5}, {"seed": None}])
def test_options_that_are_not_integers_are_named(option: dict[str, Any]) -> None:
    with pytest.raises(TypeError, match=f"{next(iter(option))} must be an integer"):
        mempool.plan(ROWS, **option)


def test_numpy_integers_serve_as_options() -> None:
    plan = mempool.plan(ROWS, threads=np.int64(1), seed=np.int64(3))
    assert plan == mempool.plan(ROWS, threads=1, seed=3)


def test_one_thread_repeats_its_search() -> None:
    plans = [mempool.plan(scattered_rows(2), time_limit=600, threads=1) for _ in range(2)]
    assert plans[0] == plans[1]
    assert plans[0].size < mempool.plan(scattered_rows(2), time_limit=0).size


def test_search_closes_the_gap_on_a_large_problem() -> None:
    rng = np.random.default_rng(1)
    lower = rng.integers(0, 5000, 5000)
    upper, size = lower + 1 + rng.lognormal(3.5, 0.9, 5000), 1 + rng.lognormal(10, 1, 5000)
    rows = np.stack([lower, upper, size], axis=1).astype(np.int64)
    plan = mempool.plan(rows, time_limit=600, threads=1)
    assert plan.size == plan.lower_bound < mempool.plan(rows, time_limit=0).size


def test_hints_that_form_a_plan_are_met_before_any_search() -> None:
    lifetimes = [Lifetime(i, *row) for i, row in enumerate(scattered_rows(2))]
    good = mempool.plan(lifetimes, time_limit=600, threads=1, seed=7)
    hinted = [replace(each, hint=at) for each, at in zip(lifetimes, good.offsets, strict=True)]
    plan = mempool.plan(hinted, capacity=good.size, time_limit=600, threads=1)
    assert all(new <= old for new, old in zip(plan.offsets, good.offsets, strict=True))


@pytest.mark.parametrize("affinity", ["offset", "blob"])
def test_another_thread_can_run_and_interrupt_a_search(affinity: str) -> None:
    searching = threading.Event()

    def interrupt() -> None:
        searching.wait()
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            mempool.plan(
                hard_rows(4, 2000), affinity, None, 600, progress=lambda *_: searching.set()
            )
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("affinity", ["offset", "blob"])
def test_first_plan_is_never_worse_than_reusing_the_slot_freed_last(affinity: str) -> None:
    rng = random.Random(5)
    for _ in range(300):
        starts = [rng.randrange(12) for _ in range(rng.randint(1, 25))]
        rows = [(start, start + rng.randint(1, 5), rng.randint(1, 50)) for start in starts]
        events = [(row[edge], edge == 0, i) for i, row in enumerate(rows) for edge in (0, 1)]
        slots: dict[int, list[int]] = {}
        idle: list[list[int]] = []
        for _, opens, i in sorted(events):
            if opens:
                slots[i] = idle.pop() if idle else []
                slots[i].append(rows[i][2])
            else:
                idle.append(slots[i])
        assert mempool.plan(rows, affinity, time_limit=0).size <= sum(map(max, idle))
