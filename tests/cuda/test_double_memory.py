"""The double's memory, and the controls that tests have over it."""


def test_contents_follow_physical_memory_to_a_new_address(run_cuda):
    def script():
        import raw_driver as cu

        size, base = cu.GRANULE, cu.reserve(2 * cu.GRANULE)
        first, second = cu.create(), cu.create()
        cu.map_at(base, first)
        cu.map_at(base + size, second)
        cu.fill(base, 1, size=size)
        cu.fill(base + size, 2, size=size)
        assert cu.read(base + size - 1, 2) == [1, 2]

        cu.call("cuMemUnmap", base, size)
        cu.call("cuMemUnmap", base + size, size)
        cu.map_at(base, second)
        cu.map_at(base + size, first)
        assert cu.read(base + size - 1, 2) == [2, 1]

    run_cuda(script)


def test_copies_and_fills_agree_with_a_bytearray(run_cuda):
    def script():
        import random

        import raw_driver as cu

        half, choose = cu.GRANULE, random.Random(0)
        base, expected = cu.reserve(2 * half), bytearray(2 * half)
        for offset in (0, half):
            cu.map_at(base + offset, cu.create())
        cu.fill(base, 0, size=2 * half)
        for step in range(300):
            size = choose.randrange(1, 300_000)
            start, other = choose.sample(range(0, 2 * half - size, size + 1), 2)
            if step % 3 == 0:
                cu.fill(base + start, step % 7, size=size)
                data = bytes([step % 7]) * size
            elif step % 10 == 1:
                data = choose.randbytes(size)
                cu.call("cuMemcpyAsync", base + start, data, size, cu.LEGACY)
            else:
                cu.call("cuMemcpyAsync", base + start, base + other, size, cu.LEGACY)
                data = expected[other : other + size]
            expected[start : start + size] = data
        assert bytes(cu.read(base, 2 * half)) == expected

    run_cuda(script)


def test_a_full_device_costs_the_host_little(run_on_double):
    def script():
        import resource

        import raw_driver as cu

        size = 4 << 30
        first, second = cu.allocate(size), cu.mapped(size)
        assert cu.read(first) == [0xCD]
        cu.fill(first, 7, size=size)
        cu.call("cuMemcpy", second, first + 3, size - 3)
        assert cu.read(second + size - 4, 2) == [7, 0xCD]
        assert cu.status("cuMemAlloc_v2", bytes(8), 1) == 2
        assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss < 1 << 20  # KiB

    run_on_double(script, bytes=8 << 30)


def test_released_memory_lasts_until_it_is_unmapped(run_on_double):
    def script():
        import cuda_double
        import raw_driver as cu

        address = cu.mapped()
        assert [cuda_double.used_bytes(device) for device in (0, 1)] == [cu.GRANULE, 0]
        cu.call("cuMemUnmap", address, cu.GRANULE)
        assert cuda_double.used_bytes() == 0

    run_on_double(script, devices=2)


def test_a_device_without_mapping(run_on_double):
    def script():
        import raw_driver as cu

        assert cu.make("cuDeviceGetAttribute", 102, 0) == 0
        assert cu.status("cuMemAddressReserve", bytes(8), cu.GRANULE, 0, 0, 0) == 801
        assert cu.allocate()

    run_on_double(script, mapping=False)


def test_injected_failures_counters_and_shutdown(run_on_double):
    def script():
        import ctypes

        import cuda_double
        import raw_driver as cu

        address = ctypes.c_uint64()
        with cuda_double.counting() as calls, cuda_double.failing("cuMemAlloc", after=1, times=2):
            results = [cu.status("cuMemAlloc_v2", ctypes.byref(address), 512) for _ in range(4)]
        assert results == [0, 2, 2, 0]
        assert calls == {"cuMemAlloc": 4}
        assert cuda_double.used_bytes() == 1024

        cuda_double.shut_down()
        assert cu.status("cuMemFree_v2", address) == 4

    run_on_double(script)
