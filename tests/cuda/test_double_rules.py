"""The double refuses what the driver forbids, and says which rule was broken."""

import pytest

# Each case: the broken rule as the double words it, and a program that breaks it.
BROKEN_RULES = {
    "no context": (
        "cuMemAlloc: the thread has no current context",
        "make('cuCtxPopCurrent_v2'); allocate()",
    ),
    "released context": (
        "the context was released",
        "call('cuDevicePrimaryCtxRelease_v2', 0); allocate()",
    ),
    "double free": (
        "not a live result of cuMemAlloc",
        "a = allocate(); call('cuMemFree_v2', a); call('cuMemFree_v2', a)",
    ),
    "overrun": ("runs past the allocation", "fill(allocate(64), 0, size=65)"),
    "part of a granule": ("not whole granules", "create(GRANULE + 4096)"),
    "unreserved": (
        "not within one reservation",
        "map_at(reserve(GRANULE), create(2 * GRANULE), 2 * GRANULE)",
    ),
    "mapped twice": ("already mapped", "map_at(mapped(), create())"),
    "released handle": (
        "not a live result of cuMemCreate",
        "p = create(); call('cuMemRelease', p); map_at(reserve(GRANULE), p)",
    ),
    "no access": ("has not been given access", "fill(mapped(access=False), 0)"),
    "no peer access": ("device 1 has not been given", "a = mapped(); push_context(1); fill(a, 0)"),
    "partial unmap": ("only part of the mapping", "call('cuMemUnmap', mapped(4 * MiB), GRANULE)"),
    "use after unmap": ("is not mapped", "a = mapped(); call('cuMemUnmap', a, GRANULE); read(a)"),
    "addresses in use": ("still has mappings", "call('cuMemAddressFree', mapped(), GRANULE)"),
    "unmap with pending work": (
        "cuMemUnmap: pending work",
        "a = mapped(); fill(a, 1); call('cuMemUnmap', a, GRANULE)",
    ),
    "call from a callback": (
        "cuMemAlloc: called from a host callback",
        "f = ctypes.CFUNCTYPE(None)(lambda: status('cuMemAlloc_v2', 0, 64));"
        "call('cuLaunchHostFunc', 0, f, 0); call('cuCtxSynchronize')",
    ),
    "registered twice": (
        "overlaps memory",
        "b = ctypes.create_string_buffer(64); call('cuMemHostRegister_v2', b, 64, 0);"
        "call('cuMemHostRegister_v2', b, 32, 0)",
    ),
    "destroyed stream": (
        "the stream was destroyed",
        "s = new_stream(); call('cuStreamDestroy_v2', s); record(s)",
    ),
    "event of another device": (
        "different contexts",
        "s = new_stream(); push_context(1); record(s)",
    ),
    "query of a captured event": (
        "recorded during a capture",
        "s = new_stream(); begin_capture(s); call('cuEventQuery', record(s))",
    ),
    "allocation in a strict capture": (
        "not relaxed",
        "begin_capture(new_stream(), relaxed=False); allocate()",
    ),
    "synchronising in a capture": (
        "is being captured",
        "begin_capture(new_stream()); call('cuCtxSynchronize')",
    ),
    "legacy stream in a capture": (
        "while a blocking stream is captured",
        "begin_capture(new_stream(blocking=True)); fill(allocate(), 0)",
    ),
    "wait across a capture's edge": (
        "outside its capture",
        "s = new_stream(); e = record(LEGACY); begin_capture(s);call('cuStreamWaitEvent', s, e, 0)",
    ),
    "unjoined capture": (
        "was not joined",
        "s, t = new_stream(), new_stream(); begin_capture(s);"
        "call('cuStreamWaitEvent', t, record(s), 0); fill(allocate(), 0, t); end_capture(s)",
    ),
    "graph outliving its memory": (
        "cuGraphLaunch: 0x",
        "a, s = mapped(), new_stream(); begin_capture(s); fill(a, 1, s); g = end_capture(s);"
        "call('cuMemUnmap', a, GRANULE); call('cuGraphLaunch', g, s)",
    ),
    "call after fork": ("child forked after cuInit", "os.wait() if os.fork() else allocate()"),
}


@pytest.mark.parametrize(("rule", "program"), BROKEN_RULES.values(), ids=BROKEN_RULES)
def test_a_broken_rule_fails_the_run_even_if_the_error_is_ignored(run_on_double, rule, program):
    script = f"""
        import contextlib, os
        from raw_driver import *
        with contextlib.suppress(DriverError):
            {program}
    """
    assert rule in run_on_double(script, devices=2, status=70).stderr


def test_expected_violations_do_not_fail_the_run(run_on_double):
    def script():
        import cuda_double
        import raw_driver as cu

        with cuda_double.expecting_violations() as violations:
            assert cu.status("cuMemFree_v2", 512) == 1
        assert violations == ["cuMemFree: 0x200 is not a live result of cuMemAlloc"]

    run_on_double(script)


def test_the_host_cannot_touch_device_memory(run_on_double):
    script = """
        import ctypes, resource, raw_driver
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        ctypes.string_at(raw_driver.allocate(), 1)
    """
    run_on_double(script, status=128 + 11)
