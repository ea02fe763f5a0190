"""Tensor tables on device and pinned memory. Data moves by copies and fills only."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def device_tensors():
    import warnings

    import cupy

    import mempool

    resources = mempool.ResourceManager("gpu", "cuda:1")
    tensor = resources.allocate_tensor((4, 6), "int32")
    assert type(tensor) is cupy.ndarray and tensor.device.id == 1
    buffer = resources.tensor_buffer_table[tensor]
    views = tensor[1], tensor[1:][1:, 2:][1], tensor.T[2, 1:], tensor[::-1, ::-2]
    assert resources.buffer_resources(views) == [(buffer, offset) for offset in (24, 80, 32, 92)]
    assert resources.buffer_resource(tensor[4:]).buffer is buffer
    with warnings.catch_warnings(record=True) as caught:
        resources.return_tensor(tensor[:1])
    assert "it is a view" in str(caught[0].message)
    buffer.fill(255)
    resources.return_tensor(tensor)
    assert resources.is_tensor_available(views[1]) and "(4, 6)" in str(resources)
    with resources.borrow(96, "uint8", zero=True) as again:
        assert again.data.ptr == tensor.data.ptr and not again.get().any()
    with resources.borrow((0, 3)) as empty:
        assert empty.shape == (0, 3)
    assert cupy.cuda.Device().id == 0

    for root in cupy.empty((2, 3), "int32"), resources.allocate_unmanaged_tensor((2, 3), "int32"):
        wrapper, offset = resources.buffer_resource(root[1])
        assert (wrapper.address, wrapper.nbytes, offset) == (root.data.ptr, 24, 12)
        assert wrapper.device == f"cuda:{root.device.id}" and not resources.is_managing_tensor(root)
    assert mempool.global_manager("cuda") is mempool.global_manager("cuda:0")


def test_device_tensors(run_cuda):
    run_cuda(device_tensors, devices=2)


def storage_passes_between_streams(kind):
    from concurrent.futures import ThreadPoolExecutor

    import cuda_double
    import cupy

    import mempool

    first, second, third = (cupy.cuda.Stream(non_blocking=True) for _ in range(3))
    resources = mempool.ResourceManager(allocator=getattr(mempool, kind)("cuda"))

    def lend(value, stream):
        with stream:
            tensor = resources.allocate_tensor(4096, "uint8")
            tensor.data.memset_async(value, 4096, stream)
        return tensor

    def check_next_loan(value):
        tensor = lend(value, second)
        second.synchronize()
        cuda_double.finish_all_work()  # Unordered work of another stream would land now.
        assert set(tensor.get().tolist()) == {value}
        resources.return_tensor(tensor)

    with first:
        resources.return_tensor(lend(1, first))
        with cuda_double.counting() as calls:
            resources.return_tensor(lend(2, first))
        assert not any("Wait" in name or "Synchronize" in name for name in calls), calls
    check_next_loan(3)

    with third:  # Not the stream that did the work.
        resources.return_tensor(lend(4, first))
    check_next_loan(5)

    with ThreadPoolExecutor(1) as elsewhere, cupy.cuda.Stream.ptds:
        resources.return_tensor(elsewhere.submit(lend, 6, cupy.cuda.Stream.ptds).result())
        check_next_loan(7)

    # Through the allocator, which knows only of the stream that allocated.
    resources.trim()
    check_next_loan(8)
    resources.return_tensor(lend(9, first))
    resources.trim()
    check_next_loan(10)
    resources.release_tensor(lend(11, first))
    check_next_loan(12)


@pytest.mark.parametrize("kind", ["Pool", "SystemAllocator"])
def test_storage_passes_between_streams(run_on_double, kind):
    run_on_double(storage_passes_between_streams, kind)


def finished_streams_are_let_go():
    import cuda_double
    import cupy

    import mempool

    resources = mempool.ResourceManager(device="cuda")
    with cuda_double.counting() as calls:
        for _ in range(50):
            with cupy.cuda.Stream(non_blocking=True), resources.borrow(256, zero=True):
                pass
    # The buffer keeps the stream that allocated it, and the fence keeps the last.
    assert sum(count for name, count in calls.items() if "StreamDestroy" in name) == 48, calls


def test_finished_streams_are_let_go(run_on_double):
    run_on_double(finished_streams_are_let_go)


def loans_during_capture():
    import cupy

    import mempool

    resources = mempool.ResourceManager(device="cuda")
    with resources.borrow(256, "uint8"):
        pass
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        with resources.borrow(256, "uint8") as scratch:
            scratch.data.memset_async(7, 256, stream)
        graph = stream.end_capture()
        graph.launch()
        assert set(scratch.get().tolist()) == {7}
    with resources.borrow(256, "uint8", zero=True) as later:
        assert not later.get().any()


def test_loans_during_capture(run_cuda):
    run_cuda(loans_during_capture)


def pinned_tensors_wait_for_copies():
    import cupy
    import numpy as np

    import mempool

    resources = mempool.ResourceManager(device="pinned")
    targets = [cupy.empty(4096, "uint8") for _ in range(4)]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for value, target in enumerate(targets):
            with resources.borrow(4096, "uint8") as staging:
                assert type(staging) is np.ndarray
                assert resources.buffer_resource(staging[8:]).buffer.device == "pinned"
                staging[...] = value
                target.data.copy_from_host_async(staging.ctypes.data, 4096, stream)
            del staging
            if value == 1:
                resources.trim()
        assert [set(target.get().tolist()) for target in targets] == [{0}, {1}, {2}, {3}]


def test_pinned_tensors_wait_for_copies(run_cuda):
    run_cuda(pinned_tensors_wait_for_copies)


def a_full_device():
    import mempool

    resources, neighbour = (mempool.ResourceManager(device="cuda") for _ in range(2))
    for manager in resources, neighbour:
        manager.return_tensor(manager.allocate_tensor(24 << 20, "uint8"))
    assert resources.allocate_tensor(50 << 20, "uint8").nbytes == 50 << 20
    assert resources.idle_bytes == neighbour.idle_bytes == 0


def test_idle_storage_is_given_up_on_a_full_device(run_on_double):
    run_on_double(a_full_device, bytes=64 << 20)
