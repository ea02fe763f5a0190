import array
import gc

import numpy as np
import pytest

import mempool


class BytearrayAllocator:
    device = "cpu"

    def allocate(self, nbytes, alignment=64):
        memory = np.frombuffer(bytearray(nbytes + alignment), "uint8")
        start = -memory.ctypes.data % alignment
        return mempool.Buffer.wrap(memory[start : start + nbytes])


@pytest.fixture(params=[mempool.Pool, mempool.SystemAllocator, BytearrayAllocator])
def allocator(request):
    return request.param()


@pytest.mark.parametrize("nbytes", [0, 1, 5000, 300_000])
@pytest.mark.parametrize("alignment", [1, 256, 1 << 21])
def test_every_allocator_follows_the_protocol(allocator, nbytes, alignment):
    assert isinstance(allocator, mempool.Allocator)
    buffer = allocator.allocate(nbytes, alignment)
    assert (buffer.nbytes, buffer.device) == (nbytes, allocator.device)
    assert nbytes == 0 or buffer.address % alignment == 0
    buffer.fill(200)
    assert bytes(buffer) == b"\310" * nbytes


def test_views_share_the_memory_and_keep_it(allocator):
    buffer = allocator.allocate(64)
    buffer.copy_from(np.arange(16, dtype="int32"))
    views = memoryview(buffer), np.from_dlpack(buffer), buffer.as_array((2, 3), "int32", offset=8)
    assert views[1].ctypes.data == buffer.address
    del buffer
    gc.collect()
    allocator.allocate(64).fill(255)
    assert views[2].tolist() == [[2, 3, 4], [5, 6, 7]]
    views[2][0, 0] = 99
    assert views[0][8] == views[1][8] == 99


@pytest.mark.parametrize(
    "source",
    [
        np.arange(12).reshape(3, 4).T,
        np.arange(12)[::-2],
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
        array.array("h", [1, 2, 3]),
        memoryview(b"abcdef")[::2],
    ],
)
def test_copies_are_in_c_order(source):
    buffer = mempool.Pool().allocate(96)
    buffer.copy_from(source)
    assert bytes(buffer).startswith(source.tobytes())


def test_a_buffer_is_freed_with_its_last_reference():
    pool = mempool.Pool()
    view = pool.allocate(100).as_array(10, "uint8")[2:]
    assert pool.stats().current_usage == 100 and pool.owns(view)
    del view
    assert pool.stats().current_usage == 0


def test_a_wrapped_object_cannot_move():
    memory = bytearray(10)
    buffer = mempool.Buffer.wrap(memory)
    with pytest.raises(BufferError):
        memory.extend(bytes(1000))
    del buffer
    memory.clear()


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda buffer: buffer.fill(256), ValueError, "0 to 255"),
        (lambda buffer: buffer.copy_from(bytes(17)), ValueError, "17 bytes"),
        (lambda buffer: buffer.copy_from(np.array([None])), TypeError, "objects"),
        (lambda buffer: buffer.as_array(2, "float64", 1), ValueError, "the buffer has 16"),
        (lambda buffer: buffer.as_array(1, "uint8", -1), ValueError, "negative"),
        (lambda buffer: buffer.as_array(1, object), TypeError, "objects"),
        (lambda buffer: buffer.record_stream(None), TypeError, "only CUDA"),
        (lambda buffer: buffer.wrap(b"fixed"), ValueError, "read-only"),
        (lambda buffer: buffer.wrap(np.ones(4)[::2]), ValueError, "not contiguous"),
        (lambda buffer: mempool.Buffer(), TypeError, "allocate"),
    ],
)
def test_bad_calls_name_their_cause(call, error, cause):
    with pytest.raises(error, match=cause):
        call(mempool.Pool().allocate(16))
