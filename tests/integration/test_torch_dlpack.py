import pytest

import mempool

torch = pytest.importorskip("torch")


def test_a_buffer_reaches_torch_without_a_copy():
    pool = mempool.Pool()
    buffer = pool.allocate(64)
    buffer.fill(3)
    tensor = torch.from_dlpack(buffer)
    assert tensor.data_ptr() == buffer.address
    del buffer
    assert tensor.sum() == 192 and pool.stats().current_usage == 64
