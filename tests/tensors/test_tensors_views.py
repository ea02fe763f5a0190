"""Views follow their root, and their offsets are true."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from mempool import ResourceManager

# Of a (4, 6) array of int32, each with the byte at which it starts.
VIEWS = {
    "itself": (lambda t: t, 0),
    "leading": (lambda t: t[:1], 0),
    "row": (lambda t: t[1], 24),
    "nested": (lambda t: t[1:][1:, 2:][1], 80),
    "transposed": (lambda t: t.T[2, 1:], 32),
    "reversed": (lambda t: t[::-1, ::-2], 92),
    "reinterpreted": (lambda t: t.view("uint8")[1, 4:], 28),
    "field": (lambda t: t.view("i4,i4")["f1"][1], 28),
    "broadcast": (lambda t: np.broadcast_to(t[2], (3, 6)), 48),
    "strided": (lambda t: as_strided(t[1], (2, 2), (4, 8))[1], 28),
    "windows": (lambda t: sliding_window_view(t[3], 2)[1], 76),
    "memoryview": (lambda t: np.asarray(memoryview(t[2])), 48),
    "subclass": (lambda t: t.view(np.recarray)[3], 72),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_follows_its_root(name):
    make_view, offset = VIEWS[name]
    resources = ResourceManager()
    tensor = resources.allocate_tensor((4, 6), "int32")
    view = make_view(tensor)
    assert resources.buffer_resource(view) == (resources.tensor_buffer_table[tensor], offset)
    assert resources.is_managing_tensor(view) and not resources.is_tensor_available(view)
    resources.return_tensor(tensor)
    assert resources.is_tensor_available(view)
    resources.allocate_tensor((4, 6), "int32")
    assert not resources.is_managing_tensor(view) and not resources.is_tensor_available(view)


@pytest.mark.parametrize("name", VIEWS)
def test_a_foreign_root_gets_a_fresh_wrapper(name):
    make_view, offset = VIEWS[name]
    resources = ResourceManager()
    for root in np.ones((4, 6), "int32"), resources.allocate_unmanaged_tensor((4, 6), "int32"):
        first, second = resources.buffer_resources([make_view(root), root])
        assert (first.offset, second.offset) == (offset, 0) and first.buffer is not second.buffer
        assert (first.buffer.address, first.buffer.nbytes) == (root.ctypes.data, 96)
        assert not resources.is_managing_buffer(first.buffer)
        assert not resources.is_tensor_available(root)


def test_empty_views_lie_within_their_buffer():
    resources = ResourceManager()
    hollow, full = resources.allocate_tensors([(0, 5), (2, 3)])
    for root, view in (hollow, hollow[:, 3]), (full, full[2:]), (full, full[1, 3:]):
        buffer, offset = resources.buffer_resource(view)
        assert buffer is resources.tensor_buffer_table[root] and 0 <= offset <= buffer.nbytes


def test_a_copy_is_foreign_and_a_list_is_refused():
    resources = ResourceManager()
    tensor = resources.allocate_tensor(4)
    assert not resources.is_managing_tensor(tensor[[0, 1]])
    with pytest.raises(TypeError, match="not a list"):
        resources.buffer_resource([1, 2])
