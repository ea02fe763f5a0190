"""The memory manager on device and pinned memory. Data moves by copies and fills only."""

import pytest

pytestmark = pytest.mark.usefixtures("needs_cupy")


def tensors_share_device_memory():
    import cupy

    import mempool

    for allocator in mempool.Pool("cuda"), mempool.SystemAllocator("cuda"):
        for affinity in "offset", "blob":
            manager = mempool.MemoryManager(allocator, affinity)
            group = manager.inter_layer_group
            a, b = group.manage((32, 32), "uint8"), group.manage(1024, "uint8")
            group.finish(a)
            c, empty = group.manage(1024, "uint8"), group.manage(0)
            for tensor in b, c, empty:
                group.finish(tensor)
            assert manager.required_bytes == 2048
            with manager:
                assert type(a.array) is cupy.ndarray and empty.array.shape == (0,)
                for value, tensor in enumerate([a, b, c]):
                    tensor.array.data.memset_async(value, tensor.nbytes)
                assert (b.array.get() == 1).all() and (a.array.get() == 2).all()
                kept = b.array
            assert kept.get().shape == (1024,)


def test_tensors_share_device_memory(run_cuda):
    run_cuda(tensors_share_device_memory)


def pools_pass_between_streams():
    import cuda_double
    import cupy

    import mempool

    first, second = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
    pool = mempool.Pool("cuda")
    manager = mempool.MemoryManager(pool)
    layer = mempool.MemoryGroup(manager.intra_layer)
    x = layer.manage(4096, "uint8")
    layer.finish(x)

    def fill(array, value):
        array.data.memset_async(value, array.nbytes, cupy.cuda.get_current_stream())

    def final_contents(array):
        second.synchronize()
        cuda_double.finish_all_work()  # Unordered work of the first stream would land now.
        return set(array.get().tolist())

    # From one holder to the next, without the host waiting.
    with manager:
        with first, layer:
            fill(x.array, 1)
        with second, layer:
            fill(x.array, 2)
            assert cuda_double.pending_operations() >= 2
            assert final_contents(x.array) == {2}

    # From the memory's last owner, on the stream that populates.
    with first:
        fill(pool.allocate(4096).as_array(4096, "uint8"), 3)
        manager.acquire()
    with second, layer:
        fill(x.array, 4)
        assert final_contents(x.array) == {4}
    manager.release()

    # To its next owner, after clearing.
    with second:
        with manager, first, layer:
            fill(x.array, 5)
        later = pool.allocate(4096).as_array(4096, "uint8")
        fill(later, 6)
        assert final_contents(later) == {6}


def test_pools_pass_between_streams(run_on_double):
    run_on_double(pools_pass_between_streams)


def pinned_memory_waits_for_copies():
    import cupy
    import numpy as np

    import mempool

    manager = mempool.MemoryManager(mempool.Pool("pinned"))
    layer = mempool.MemoryGroup(manager.intra_layer)
    staging = layer.manage(4096, "uint8")
    layer.finish(staging)
    targets = [cupy.empty(4096, "uint8") for _ in range(4)]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for start in 0, 2:
            with manager:
                for value in start, start + 1:
                    with layer:
                        assert type(staging.array) is np.ndarray
                        staging.array[...] = value
                        address = staging.array.ctypes.data
                        targets[value].data.copy_from_host_async(address, 4096, stream)
        assert [set(target.get().tolist()) for target in targets] == [{0}, {1}, {2}, {3}]


def test_pinned_memory_waits_for_copies(run_cuda):
    run_cuda(pinned_memory_waits_for_copies)
