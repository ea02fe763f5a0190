"""What each line held over time, from a trace's history."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from mempool._tracing.blame import Rank, blame_sites, rank
from mempool._tracing.records import Frame, TraceData

LEAST_CHANGE = 2**20
COMPREHENSION = re.compile(r"\sfor\s")


@dataclass(frozen=True)
class Series:
    """One line, on one device of one process. Times count from the start of the run."""

    frame: Frame
    device: str
    process: int  # its place in the run
    times_ns: Sequence[int]
    # What passing time is measured by. A server's handler runs only while there are requests, so
    # for it that is processor time.
    progress_ns: Sequence[int]
    nbytes: Sequence[int]
    is_estimate: bool
    is_import: bool
    runs_once: bool


def series_of(run: Sequence[TraceData]) -> list[Series]:
    """Leave out the lines that hardly changed."""
    return [
        series
        for process, data in enumerate(run)
        for series in _series_of_process(data, process, data.clock_ns - run[0].clock_ns)
    ]


def _series_of_process(data: TraceData, process: int, offset_ns: int) -> Iterator[Series]:
    blames = blame_sites(data)
    levels: Counter[int] = Counter()
    highest: Counter[int] = Counter()
    sites: defaultdict[tuple[int, str, int], set[int]] = defaultdict(set)
    changes: defaultdict[tuple[int, str, int], Counter[int]] = defaultdict(Counter)
    for number, moment in enumerate(data.history):
        for site, nbytes in moment.changes:
            blamed = blames[site].frame
            if blamed is not None:
                key = data.sites[site].device, data.frames[blamed].file, data.frames[blamed].line
                sites[key].add(site)
                changes[key][number] += nbytes - levels[site]
            levels[site] = nbytes
            highest[site] = max(highest[site], nbytes)
    times = [moment.time_ns + offset_ns for moment in data.history]
    cpu_times = [moment.cpu_ns for moment in data.history]
    for key, its_changes in changes.items():
        values = list(accumulate(its_changes[number] for number in range(len(times))))
        if max(values) < LEAST_CHANGE:
            continue
        for at in range(1, len(values) - 1):  # A moment may fall in the middle of a resize.
            values[at] = max(values[at], min(values[at - 1], values[at + 1]))
        heaviest = max(sites[key], key=highest.__getitem__)
        callers = _callers(data, heaviest, blames[heaviest].frame)
        exact = sum(min(highest[site], data.sites[site].allocated_bytes) for site in sites[key])
        imported = sum(highest[site] for site in sites[key] if blames[site].is_import)
        total = sum(highest[site] for site in sites[key])
        yield Series(
            callers[0],
            data.devices[key[0]].name,
            process,
            times,
            cpu_times if _is_handler(callers) else times,
            values,
            is_estimate=10 * exact < 9 * total,
            is_import=2 * imported > total,
            runs_once=_runs_once(callers),
        )


def _callers(data: TraceData, site: int | None, blamed: int | None) -> list[Frame]:
    """The blamed frame of a stack, and then those that led to it."""
    numbers = []
    while site is not None:
        numbers.append(data.sites[site].frame)
        site = data.sites[site].parent
    return [data.frames[each] for each in numbers[numbers.index(blamed) :] if each is not None]


def _is_handler(callers: list[Frame]) -> bool:
    """Whether a loop in a library calls it, and none of the program's own does."""
    for frame in callers:
        if frame.in_loop:
            return frame.library
    return False


def _runs_once(callers: list[Frame]) -> bool:
    """Whether plain calls, none of them in a loop, lead to it from the top of a module."""
    # A comprehension that is the line itself only builds one value.
    while len(callers) > 1 and callers[0].function.endswith(("comp>", "<genexpr>")):
        callers = callers[1:]
    for callee, caller in pairwise([*callers, None]):
        if callee is None or callee.in_loop is not False or rank(callee) is not Rank.OWN:
            return False
        if callee.function == "<module>":
            return True
        if caller is None or f"{callee.function}(" not in caller.source:
            return False
        if COMPREHENSION.search(" ".join([caller.source, *caller.after[:1]])):
            return False
    return False
