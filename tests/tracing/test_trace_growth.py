"""Which histories are leaks. They are made up, so that no clock can change the answer."""

import math
import random

import pytest

from mempool._tracing.growth import Window, growing
from mempool._tracing.records import Change, DeviceUsage, Frame, Moment, Site, TraceData
from mempool._tracing.stacks import _is_in_loop

MIB = 2**20
MOMENTS = 200  # ten a second
IN_LOOP = Frame("job.py", 5, "<module>", False, "kept.append(make())", in_loop=True)


def trace_of(shape, frames=(IN_LOOP,), cpu=lambda at: at):
    """`shape` gives the mebibytes that the innermost of the frames holds at each moment."""
    sites = [Site(None, None, 0, *[0] * 6)]
    sites += [Site(at, at, 0, 1, 2**50, 0, 0, 0, 0) for at in range(len(frames))]
    history = [
        Moment(at * 10**8, cpu(at) * 10**8, (Change(len(frames), int(at and shape(at) * MIB)),))
        for at in range(MOMENTS)
    ]
    device = DeviceUsage("cpu", *[0] * 8, None, 0, ())
    return TraceData((), (device,), tuple(frames), tuple(sites), history=tuple(history))


def noise(at, seed):
    return random.Random(f"{at} {seed}").random()


LEAKS = {
    "even": lambda at: at,
    "in steps": lambda at: at // 20 * 22,
    "after a long start": lambda at: max(at - 150, 0) * 4,
    "freed at exit": lambda at: at if at < 195 else 0,
    "beside a table": lambda at: 900 + at,
    "under temporaries": lambda at: at + 300 * (at % 3 == 1),
    "by a list's growth": lambda at: 1.125 ** int(math.log(at, 1.125)),
    "faster and faster": lambda at: at**2 / 200,
    "seen during a resize": lambda at: 0 if at == 170 else at,
}
NO_LEAKS = {
    "steady": lambda at: 500,
    "load": lambda at: min(at * 50, 500),
    "late load": lambda at: max(at - 190, 0) * 50,
    "two loads": lambda at: 100 * (at > 30) + 100 * (at > 180),
    "warm-up": lambda at: min(at, 110),
    "cache that fills ever slower": lambda at: 300 * (1 - math.exp(-at / 45)),
    "full cache": lambda at: min(at, 60) + at % 3,
    "full cache whose estimate strays": lambda at: (
        min(at, 13) + (at > 70) / 2 + (at > 130) + (at == 190)
    ),
    "batches": lambda at: at % 50 * 4,
    "long batches": lambda at: at % 100 * 4,
    "rise and fall": lambda at: min(at, 200 - at),
    "tiny": lambda at: at / 400,
    **{f"ragged {n}": lambda at, n=n: 10 + 200 * noise(at, n) for n in range(20)},
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_is_found(name):
    [growth] = growing([trace_of(LEAKS[name])])
    assert growth.frame == IN_LOOP and growth.nbytes > 150 * MIB


@pytest.mark.parametrize("name", NO_LEAKS)
def test_other_memory_is_no_leak(name):
    assert growing([trace_of(NO_LEAKS[name])]) == []


def test_workers_add_up():
    [growth] = growing([trace_of(NO_LEAKS["steady"]), *[trace_of(LEAKS["even"])] * 3])
    assert (growth.process_count, growth.nbytes) == (3, 3 * 199 * MIB)
    assert growth.bytes_per_second == pytest.approx(30 * MIB)


def test_one_call_that_loads_until_the_end_is_no_leak_unless_it_is_repeated():
    load = Frame("job.py", 2, "load", False, "return read()", in_loop=False)
    call = Frame("job.py", 9, "<module>", False, "table = load()", in_loop=False)
    mapped = Frame("job.py", 9, "<module>", False, "list(map(load, names))", in_loop=False)
    assert growing([trace_of(LEAKS["even"], (call, load))]) == []
    assert growing([trace_of(LEAKS["even"], (mapped, load))])
    assert growing([trace_of(LEAKS["even"], (IN_LOOP, load))])


def test_a_handler_is_judged_by_the_time_that_its_server_was_busy():
    server = Frame("/env/site-packages/server.py", 9, "serve", True, "handle()", in_loop=True)
    handler = Frame("app.py", 2, "handle", False, "kept.append(make())", in_loop=False)
    assert growing([trace_of(lambda at: min(at, 50), (server, handler), lambda at: min(at, 50))])
    assert growing([trace_of(lambda at: min(at, 50), (server, handler))]) == []


def test_a_window_lists_what_grew_in_it_but_no_temporary():
    warm_up = [trace_of(NO_LEAKS["warm-up"])]
    assert growing(warm_up, Window(2, 5))[0].nbytes == 30 * MIB
    assert growing(warm_up, Window(12, None)) == []
    assert growing([trace_of(NO_LEAKS["two loads"])], Window(15, None))[0].nbytes == 100 * MIB
    assert growing([trace_of(NO_LEAKS["batches"])], Window(5, 14)) == []


def test_loops_are_told_by_indentation():
    lines = """\
for x in (
    1, 2
):
    if x:
# a remark
        inside()
    def f():
        apart()
after()
while go(): same_line()""".splitlines()
    assert [_is_in_loop(lines, line) for line in (6, 8, 9, 10)] == [True, False, False, True]
