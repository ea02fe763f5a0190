"""What the lifetime managers plan, and that tensors which coexist never share a byte."""

import itertools
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mempool
from mempool import MemoryGroup, OnDemandManager

both_affinities = pytest.mark.parametrize("affinity", ["offset", "blob"])


def declare_chain(manager, sizes):
    """Only neighbours overlap."""
    group = MemoryGroup(manager)
    tensors = []
    for size in sizes:
        tensors.append(group.manage(size, "uint8"))
        if len(tensors) > 1:
            group.finish(tensors[-2])
    group.finish(tensors[-1])
    return group, tensors


def declare_at_random(manager, draw, make_tensor):
    """Return the group, and its script: each tensor once as it opens, and once as it closes."""
    group, live, script = MemoryGroup(manager), [], []
    remaining = draw.randrange(1, 10)
    while remaining or live:
        if remaining and (not live or draw.random() < 0.55):
            remaining -= 1
            live.append(make_tensor(group))
            script.append(live[-1])
        else:
            script.append(live.pop(draw.randrange(len(live))))
            group.finish(script[-1])
    return group, script


def last_freed_slots(script):
    sizes, free, slot_of = [], [], {}
    for tensor in script:
        if tensor in slot_of:
            free.append(slot_of[tensor])
            continue
        if not free:
            free.append(len(sizes))
            sizes.append(0)
        slot = slot_of[tensor] = free.pop()
        sizes[slot] = max(sizes[slot], tensor.nbytes)
    return sorted(sizes, reverse=True)


@both_affinities
@pytest.mark.parametrize("seed", range(25))
def test_live_tensors_keep_their_contents(affinity, seed):
    draw = random.Random(seed)
    manager, alignments = OnDemandManager(affinity), {}

    def make_tensor(group):
        shape = [draw.randrange(0, 20) for _ in range(draw.randrange(3))]
        alignment = draw.choice([None, None, 1, 32, 4096])
        tensor = group.manage(shape, draw.choice(["u1", "i2", "f4", "c16"]), alignment=alignment)
        alignments[tensor] = max(alignment or 1, tensor.dtype.itemsize)
        return tensor

    groups = [declare_at_random(manager, draw, make_tensor) for _ in range(3)]
    pool = mempool.Pool()
    manager.populate(pool)
    assert pool.stats().current_usage == manager.required_bytes >= manager.lower_bound
    for group, script in groups:
        with group:
            patterns = {}
            for step, tensor in enumerate(script):
                array = tensor.array
                assert (array.shape, array.dtype) == (tensor.shape, tensor.dtype)
                assert array.size == 0 or array.ctypes.data % alignments[tensor] == 0
                if tensor in patterns:
                    assert (array == patterns[tensor]).all()
                else:
                    array[...] = patterns[tensor] = step


@both_affinities
@pytest.mark.parametrize("seed", range(25))
def test_never_larger_than_reusing_the_slot_freed_last(affinity, seed):
    draw = random.Random(seed)
    manager = OnDemandManager(affinity)

    def make_tensor(group):
        return group.manage(64 * draw.randrange(1, 100), "uint8")

    scripts = [declare_at_random(manager, draw, make_tensor)[1] for _ in range(3)]
    slots = [last_freed_slots(script) for script in scripts]
    by_rank = sum(map(max, itertools.zip_longest(*slots, fillvalue=0)))
    assert manager.required_bytes <= (by_rank if affinity == "blob" else max(map(sum, slots)))

    peak = 0
    for script in scripts:
        live = set()
        for tensor in script:
            live ^= {tensor}
            peak = max(peak, sum(each.nbytes for each in live))
    assert manager.lower_bound == peak


def test_offsets_are_packed_freely():
    manager = OnDemandManager("offset")
    declare_chain(manager, [100, 1, 1, 100])
    assert (manager.required_bytes, manager.lower_bound) == (101, 101)
    assert manager.lifetime_manager.optimal
    assert "101 bytes (lower bound 101, unshared 202)" in str(manager)


@pytest.mark.parametrize(("affinity", "sizes"), [("offset", (6144,)), ("blob", (4096, 3072))])
def test_groups_cost_their_maximum(affinity, sizes):
    manager = OnDemandManager(affinity)
    declare_chain(manager, [1024, 4096])
    declare_chain(manager, [3072, 3072])
    assert manager.lifetime_manager.blob_sizes == sizes
    pool = mempool.Pool()
    manager.populate(pool, pools=3)
    assert pool.stats().allocation_count == 3 * len(sizes)
    assert pool.stats().current_usage == 3 * sum(sizes)


def test_a_group_opened_inside_another_does_not_join_it():
    manager = OnDemandManager()
    outer = MemoryGroup(manager)
    x = outer.manage(1024, "uint8")
    _, (y,) = declare_chain(manager, [4096])
    outer.finish(x)
    assert manager.required_bytes == 4096
    manager.populate()
    with outer:
        assert x.is_bound and not y.is_bound


@both_affinities
def test_the_plan_grows_with_lifetimes_added_after_clearing(affinity):
    manager = OnDemandManager(affinity)
    group, _ = declare_chain(manager, [1024])
    manager.populate()
    with pytest.raises(RuntimeError, match="call clear"):
        group.manage(4096, "uint8")
    manager.clear()
    late = group.manage(4096, "uint8")
    group.finish(late)
    manager.populate()
    with group:
        assert late.array.nbytes == manager.required_bytes == 4096


@both_affinities
def test_only_empty_tensors(affinity):
    manager = OnDemandManager(affinity)
    group, (empty,) = declare_chain(manager, [0])
    manager.populate()
    with group:
        assert empty.array.shape == (0,) and manager.required_bytes == 0


def test_choosing_the_lifetime_manager():
    assert isinstance(OnDemandManager().lifetime_manager, mempool.OffsetLifetimeManager)
    assert isinstance(OnDemandManager("blob").lifetime_manager, mempool.BlobLifetimeManager)
    own = mempool.BlobLifetimeManager(time_limit=0)
    assert OnDemandManager(own).lifetime_manager is own
    with pytest.raises(ValueError, match="already serves"):
        OnDemandManager(own)
    with pytest.raises(ValueError, match="'offset' or 'blob'"):
        OnDemandManager("heap")
    with pytest.raises(ValueError, match="time_limit"):
        mempool.OffsetLifetimeManager(-1)


@pytest.mark.parametrize(
    ("shape", "dtype", "alignment", "cause"),
    [
        (-1, "f4", None, "negative"),
        (1.5, "f4", None, "integer"),
        ((2**40, 2**40), "f4", None, "too large"),
        (1, object, None, "objects"),
        (1, "f4", 48, "power of two"),
        (1, "f4", 0, "power of two"),
    ],
)
def test_a_refused_tensor_opens_no_lifetime(shape, dtype, alignment, cause):
    manager = OnDemandManager()
    with pytest.raises((TypeError, ValueError), match=cause):
        MemoryGroup(manager).manage(shape, dtype, alignment=alignment)
    assert manager.required_bytes == 0


def test_large_tensors_start_on_a_cache_line():
    manager = OnDemandManager()
    group, tensors = declare_chain(manager, [1001, 1001, 3, 777])
    manager.populate()
    with group:
        assert [t.array.ctypes.data % 64 for t in tensors if t.nbytes > 3] == [0, 0, 0]
        assert type(tensors[0].array) is np.ndarray


@both_affinities
def test_the_example_network_matches_numpy(affinity, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    example = Path(__file__).parents[2] / "examples/network.py"
    run = subprocess.run([sys.executable, example, affinity], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert int(run.stdout.split("saved ")[1].split()[0].replace(",", "")) > 0
