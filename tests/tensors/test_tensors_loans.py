"""Lending, returning and releasing."""

import gc
import weakref

import numpy as np
import pytest

import mempool
from mempool import ResourceManager, TensorStatus

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def pool():
    return mempool.Pool()


@pytest.fixture
def resources(pool):
    return ResourceManager("test", allocator=pool)


def statuses(resources):
    return sorted(status.value for status in resources.tensor_status_table.values())


def test_a_returned_tensor_lends_its_storage_to_a_fresh_array(resources, pool):
    first = resources.allocate_tensor((2, 3), "float32")
    assert type(first) is np.ndarray and pool.owns(first)
    assert not resources.is_tensor_available(first)
    resources.return_tensor(first)
    assert resources.is_tensor_available(first)
    second = resources.allocate_tensor(3, "int64")
    assert second.ctypes.data == first.ctypes.data and pool.stats().allocation_count == 1
    assert (first.shape, first.dtype) == ((2, 3), np.float32)
    assert not resources.is_managing_tensor(first)


@pytest.mark.parametrize("shape", [(), 0, 5, (2, 0, 3), [2, 3], (np.int64(4), 2), (1,) * 20])
@pytest.mark.parametrize(
    "dtype", [bool, float, "f2", ">i4", np.complex128, "U3", "M8[s]", "i1,f8", "(2,)f4", None]
)
def test_tensors_match_numpy(resources, shape, dtype):
    expected = np.zeros(shape, dtype)
    with resources.borrow(expected.nbytes, "uint8") as dirty:
        dirty[...] = 255
    for allocate in resources.allocate_tensor, resources.allocate_unmanaged_tensor:
        tensor = allocate(shape, dtype, zero=True)
        assert (tensor.shape, tensor.dtype) == (expected.shape, expected.dtype)
        assert tensor.tobytes() == expected.tobytes()
        assert tensor.flags.c_contiguous and tensor.flags.writeable and tensor.flags.aligned


@pytest.mark.parametrize(
    ("shape", "dtype", "cause"),
    [
        ((2, -1), "f4", "negative"),
        ((2, 1.0), "f4", "integer"),
        ((2**40, 2**40), "f4", "too large"),
        (2**70, "f4", "too large"),
        (2, object, "objects"),
        (2, "i4,O", "objects"),
        (2, str, "no size"),
        (2, "float33", "float33"),
    ],
)
def test_bad_requests_change_nothing(resources, shape, dtype, cause):
    with resources.borrow(2):
        pass
    with pytest.raises((TypeError, ValueError), match=cause):
        resources.allocate_tensor(shape, dtype)
    with pytest.raises((TypeError, ValueError), match=cause):
        resources.allocate_tensors([2, shape], dtype)
    assert statuses(resources) == ["idle"]


def test_wrong_returns_warn_at_the_caller_and_change_nothing(resources):
    stale = resources.allocate_tensor(8)
    resources.return_tensor(stale)
    with pytest.warns(RuntimeWarning, match="already been returned"):
        resources.return_tensor(stale)
    current = resources.allocate_tensor(8)
    others = resources.allocate_unmanaged_tensor(8), ResourceManager().allocate_tensor(8)
    wrong = [(stale, "stale"), (current[:4], "view"), (current[...], "view")]
    for tensor, cause in wrong + [(each, "foreign") for each in (np.empty(8), *others)]:
        with pytest.warns(RuntimeWarning, match=cause) as caught:
            resources.return_tensor(tensor)
            resources.return_tensors([tensor])
            resources.release_tensor(tensor)
            resources.release_tensors([tensor])
        assert [warning.filename for warning in caught] == [__file__] * 4
        assert statuses(resources) == ["occupied"]


def test_batches(resources):
    tensors = resources.allocate_tensors([(2, 2), 3], "int8")
    with pytest.raises(TypeError, match="put it in a list"):
        resources.return_tensors(tensors[0])
    with pytest.raises(TypeError, match="not a NoneType"):
        resources.return_tensors([*tensors, None])
    assert statuses(resources) == ["occupied"] * 2
    with pytest.raises(RuntimeWarning):
        resources.return_tensors([np.empty(1), *tensors])
    assert statuses(resources) == ["idle"] * 2


def test_a_batch_that_fails_keeps_nothing(resources, pool):
    pool.limit = 2500
    with pytest.raises(mempool.OutOfMemoryError) as caught:
        resources.allocate_tensors([1000] * 3, "uint8")
    assert caught.value.requested == 1000
    assert statuses(resources) == [] and pool.stats().current_usage == 0


def test_released_tensors_stay_valid_and_are_not_lent_again(resources, pool):
    a, b = resources.allocate_tensors([100, 100], zero=True)
    buffer = resources.tensor_buffer_table[a]
    assert resources.is_managing_buffer(buffer)
    resources.release_tensors([a])
    assert not resources.is_managing_buffer(buffer)
    resources.return_tensor(resources.allocate_tensor(5))
    resources.release_all()
    assert resources.tensor_buffer_table == {} and resources.idle_bytes == 0
    with resources.borrow(100) as other:
        other[...] = 1
    assert not a.any() and not b.any()
    del a, b, buffer, other
    assert resources.trim() == 800 and pool.stats().current_usage == 0


def test_a_dropped_manager_frees_what_is_not_referenced(pool):
    resources = ResourceManager(allocator=pool)
    kept = resources.allocate_tensor(10, zero=True)
    resources.return_tensors(resources.allocate_tensors([100, 200]))
    resources.cycle = resources
    del resources
    gc.collect()
    assert pool.stats().current_usage == 80 and not kept.any()


def test_a_scalar_does_not_take_a_large_tensor(resources):
    with resources.borrow(1 << 20) as large:
        pass
    assert not np.shares_memory(resources.allocate_tensor(()), large)
    assert resources.is_tensor_available(large)


def test_idle_storage_is_given_up_before_failing(resources, pool):
    pool.limit = 10_000
    neighbour = ResourceManager(allocator=pool)
    for manager in resources, neighbour:
        manager.return_tensor(manager.allocate_tensor(4000, "uint8"))
    resources.allocate_unmanaged_buffer(5000)
    assert (resources.idle_bytes, neighbour.idle_bytes) == (0, 4000)
    resources.return_tensor(resources.allocate_tensor(9000, "uint8"))
    assert neighbour.idle_bytes == 0
    assert resources.buffer_resource(resources.allocate_tensor(2000, "uint8")).buffer.nbytes == 2000


def test_storage_that_cannot_be_freed_is_lent_rather_than_failing(resources, pool):
    pool.limit = 10_000
    with resources.borrow(9000, "uint8") as still_referenced:
        pass
    assert np.shares_memory(resources.allocate_tensor(2000, "uint8"), still_referenced)


def test_borrow_returns_on_an_exception(resources):
    loan = resources.borrow(4)
    assert statuses(resources) == []
    with pytest.raises(RuntimeError, match="already open"), loan, loan:
        pass
    assert statuses(resources) == ["idle"]


def test_unmanaged_things_are_in_no_table(resources, pool):
    tensors = resources.allocate_unmanaged_tensors([2, (3, 4)], "int16")
    buffers = resources.allocate_unmanaged_buffers([10, "1KiB"], zero=True)
    assert [bytes(buffer) for buffer in buffers] == [bytes(10), bytes(1024)]
    assert not any(map(resources.is_managing_tensor, tensors))
    assert not any(map(resources.is_managing_buffer, buffers))
    del tensors, buffers
    assert pool.stats().current_usage == 0


def test_the_tables_are_live_read_only_and_keyed_by_identity(resources):
    table = resources.tensor_status_table
    tensor = resources.allocate_tensor((2, 3))
    assert table[tensor] is TensorStatus.OCCUPIED and len(table) == 1
    assert tensor in table and tensor[:1] not in table and table.get("text") is None
    assert next(iter(table)) is tensor and TensorStatus.OCCUPIED in table.values()
    assert table == resources.tensor_status_table
    with pytest.raises(TypeError):
        table[tensor] = TensorStatus.IDLE
    with pytest.raises(AttributeError):
        resources.tensor_buffer_table = {}


def test_printing(resources):
    resources.allocate_tensor((2, 3), "float32")
    resources.return_tensor(resources.allocate_tensor(1000, "int16"))
    assert str(resources).splitlines() == [
        "ResourceManager(label='test', device='cpu'): 24 bytes occupied, 2,000 idle",
        "shape    dtype    bytes  capacity  status",
        "(2, 3)   float32     24        24  occupied",
        "(1000,)  int16    2,000     2,000  idle",
    ]


def test_the_global_manager_uses_the_default_pool():
    assert mempool.global_manager() is mempool.global_manager("cpu")
    with mempool.global_manager().borrow(3) as tensor:
        assert mempool.default_pool().owns(tensor)
    mempool.global_manager().release_all()


def test_a_finalizer_may_use_the_table_during_a_loan(resources):
    lent = []
    tensor = resources.allocate_tensor(8)
    weakref.finalize(tensor, lambda: lent.append(resources.allocate_tensor(8)))
    resources.return_tensor(tensor)
    del tensor
    lent.append(resources.allocate_tensor(8))
    assert len(lent) == 2 and not np.shares_memory(*lent)
