"""The sequence of calls, what happens out of it, and allocators of every kind."""

import gc

import numpy as np
import pytest

import mempool
from mempool import MemoryGroup, MemoryManager, OnDemandManager


def one_tensor(group, nbytes=4096, **options):
    tensor = group.manage(nbytes, "uint8", **options)
    group.finish(tensor)
    return tensor


class OwnAllocator:
    device = "cpu"

    def __init__(self, make):
        self.make = make

    def allocate(self, nbytes, alignment):
        return self.make(nbytes)


def test_memory_appears_only_on_populating():
    pool, manager = mempool.Pool(), OnDemandManager()
    group = MemoryGroup(manager)
    x = one_tensor(group)
    with pytest.raises(RuntimeError, match="call populate"):
        group.acquire()
    manager.populate(pool)
    before = mempool.stats().allocation_count
    for _ in range(3):
        with pytest.raises(RuntimeError, match="acquire its group"):
            _ = x.array
        with group:
            assert pool.owns(x.array) and x.array is x.array
    assert mempool.stats().allocation_count == before
    manager.clear()
    assert pool.stats().current_usage == 0


def test_misordered_calls_say_what_to_do():
    manager = OnDemandManager()
    group, other = MemoryGroup(manager), MemoryGroup(manager)
    x = group.manage(8, name="logits")
    with pytest.raises(RuntimeError, match=r"call finish\(\) on .*'logits'"):
        manager.populate()
    with pytest.raises(ValueError, match="another group"):
        other.finish(x)
    group.finish(x)
    with pytest.raises(RuntimeError, match="already finished"):
        group.finish(x)
    one_tensor(other)
    with pytest.raises(ValueError, match="1 or more"):
        manager.populate(pools=0)
    manager.populate()
    with pytest.raises(RuntimeError, match="already populated"):
        manager.populate()
    with group:
        with pytest.raises(RuntimeError, match="already acquired"):
            group.acquire()
        with pytest.raises(RuntimeError, match="would deadlock"):
            other.acquire()
        with pytest.raises(RuntimeError, match="release every acquired group"):
            manager.clear()
        assert x.is_bound
    with other:
        assert not x.is_bound


@pytest.mark.parametrize("timeout", [-1, float("nan"), "1"])
def test_bad_timeouts(timeout):
    with pytest.raises(ValueError, match="timeout"):
        MemoryGroup(OnDemandManager()).acquire(timeout)


def test_empty_and_unacquired_groups_do_nothing():
    manager = OnDemandManager()
    empty, full = MemoryGroup(manager), MemoryGroup(manager)
    one_tensor(full)
    manager.populate()
    full.release()
    with empty, full:
        assert full.is_acquired and not empty.is_acquired
    assert manager.pool_count == 1


def test_a_group_without_a_manager_allocates_at_once():
    pool = mempool.Pool()
    group = MemoryGroup(allocator=pool)
    x = group.manage(100, "uint8")
    with pytest.raises(RuntimeError, match="call finish"):
        _ = x.array
    group.finish(x)
    x.array[...] = 7
    with group:
        one_tensor(group, 100).array[...] = 8
    assert pool.owns(x.array) and (x.array == 7).all()


def test_nested_groups_share_one_plan_and_one_pool():
    manager = OnDemandManager()
    outer = MemoryGroup(manager)
    x = outer.manage(1024, "uint8")
    first, second = MemoryGroup(parent=outer), MemoryGroup(manager, parent=outer)
    a, b = one_tensor(first), one_tensor(second)
    outer.finish(x)
    assert manager.required_bytes == 1024 + 4096
    manager.populate()
    with pytest.raises(RuntimeError, match="acquire its parent"):
        first.acquire()
    with outer:
        with first:
            assert not np.shares_memory(a.array, x.array) and not b.is_bound
            kept = a.array
            with pytest.raises(RuntimeError, match="before its parent"):
                outer.release()
        with second:
            assert np.shares_memory(b.array, kept)
    with pytest.raises(ValueError, match="same manager"):
        MemoryGroup(OnDemandManager(), parent=outer)


@pytest.mark.parametrize("affinity", ["offset", "blob"])
def test_a_kept_array_never_dangles(affinity):
    pool = mempool.Pool()
    manager = MemoryManager(pool, affinity)
    x = one_tensor(manager.inter_layer_group, 1 << 22)
    with manager:
        kept = x.array[5:]
    del manager, x
    gc.collect()
    pool.trim()
    kept[...] = 3
    assert (kept == 3).all() and pool.stats().current_usage == 1 << 22
    del kept
    assert pool.stats().current_usage == 0


def test_the_memory_manager_populates_and_clears_both():
    pool = mempool.Pool()
    manager = MemoryManager(pool, pools=2)
    x = one_tensor(manager.inter_layer_group, 1024)
    layers = [MemoryGroup(manager.intra_layer) for _ in range(2)]
    a, b = (one_tensor(layer) for layer in layers)
    manager.release()
    for _ in range(2):
        with manager, layers[0], layers[1]:
            assert pool.stats().current_usage == manager.required_bytes == 1024 + 2 * 4096
            assert not np.shares_memory(a.array, b.array)
            with pytest.raises(RuntimeError, match="already acquired"):
                manager.acquire()
            with pytest.raises(RuntimeError, match="still acquired"):
                manager.release()
            assert x.is_bound
        assert pool.stats().current_usage == 0


def test_an_exception_releases_everything():
    pool = mempool.Pool()
    manager = MemoryManager(pool)
    layer = MemoryGroup(manager.intra_layer)
    one_tensor(layer)
    with pytest.raises(ZeroDivisionError), manager, layer:
        raise ZeroDivisionError
    assert not manager.is_acquired and pool.stats().current_usage == 0


def test_a_failed_acquire_keeps_nothing_and_can_be_tried_again():
    pool = mempool.Pool(limit=10_000)
    manager = MemoryManager(pool, "blob")
    one_tensor(MemoryGroup(manager.intra_layer))
    group = manager.inter_layer_group
    x = group.manage(4096, "uint8")
    one_tensor(group)
    group.finish(x)
    with pytest.raises(mempool.OutOfMemoryError) as caught:
        manager.acquire()
    assert caught.value.limit == 10_000 and pool.stats().current_usage == 0
    pool.limit = None
    with manager:
        assert x.is_bound


@pytest.mark.parametrize("affinity", ["offset", "blob"])
@pytest.mark.parametrize(
    "allocator",
    [mempool.SystemAllocator(), OwnAllocator(lambda n: mempool.Buffer.wrap(bytearray(n)))],
)
def test_other_allocators(allocator, affinity):
    manager = MemoryManager(allocator, affinity)
    x = one_tensor(manager.inter_layer_group)
    with manager:
        x.array[...] = 1
        assert x.array.sum() == 4096 and not mempool.default_pool().owns(x.array)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (bytearray, "Buffer.wrap"),
        (lambda n: mempool.Buffer.wrap(bytearray(n - 1)), "4095 bytes when asked for 4096"),
        (lambda n: mempool.Buffer.wrap(np.empty(n + 1, "u1")[1:]), "not aligned to 256"),
    ],
)
def test_a_faulty_allocator_is_named(make, cause):
    manager = OnDemandManager()
    one_tensor(MemoryGroup(manager), alignment=256)
    with pytest.raises((TypeError, ValueError), match=f"OwnAllocator.*{cause}"):
        manager.populate(OwnAllocator(make))
    assert manager.pool_count == 0


def test_arguments_of_the_wrong_kind():
    with pytest.raises(TypeError, match="an allocator is"):
        MemoryManager("blob")
    with pytest.raises(TypeError, match="intra_layer"):
        MemoryGroup(MemoryManager())
    with pytest.raises(TypeError, match="what manage"):
        MemoryGroup().finish(np.empty(3))


def test_numpy_takes_a_tensor_for_its_array():
    manager = mempool.MemoryManager()
    x = manager.inter_layer_group.manage((2, 3), "float32")
    manager.inter_layer_group.finish(x)
    with manager:
        x.array[...] = 2
        assert np.shares_memory(np.asarray(x), x.array)
        assert not np.shares_memory(np.array(x), x.array)
        assert np.asarray(x, "int8").dtype == np.int8
        assert np.sum(x) == 12
    with pytest.raises(RuntimeError, match="not bound"):
        np.asarray(x)
