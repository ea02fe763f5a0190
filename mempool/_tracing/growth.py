"""Finds the lines whose memory keeps rising, and those that grew between two times."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from mempool._tracing.records import Frame, TraceData
from mempool._tracing.series import LEAST_CHANGE, Series, series_of

FEWEST_RISES = 4
SHORTEST_SHARE = 0.1  # of the time, for which a leak must go on
LONGEST_PAUSE = 1 / 3  # of the time since it began, for which it may have stopped
LEAST_PACE = 0.4  # of the rate in its second quarter, that it keeps in its second half
# Estimates stray by a few mebibytes, and by a little of what other lines gain.
LEAST_ESTIMATE = 2 * 2**20
LEAST_ESTIMATED_SHARE = 0.03


class Window(NamedTuple):
    """Seconds from the start of the run. None is no bound."""

    start: float | None = None
    end: float | None = None

    @property
    def is_whole(self) -> bool:
        return self.start is None and self.end is None


WHOLE_RUN = Window()


class Rise(NamedTuple):
    nbytes: int
    duration_ns: int


@dataclass
class Growth:
    """One line's, summed over the processes in which it grew."""

    frame: Frame
    device: str
    nbytes: int = 0
    bytes_per_second: float = 0
    process_count: int = 0
    is_estimate: bool = False
    is_steady: bool = False


def check_window(window: Window, run: Sequence[TraceData]) -> None:
    if window.is_whole:
        return
    for bound in window:
        if bound is not None and not 0 <= bound < 2**33:
            raise ValueError(f"a time is in seconds from the start of the run, not {bound!r}")
    if window.end is not None and window.end <= (window.start or 0):
        raise ValueError(f"the time to, {window.end:g}, must be after the time from")
    ends = [data.clock_ns + data.history[-1].time_ns for data in run if data.history]
    if not ends:
        raise ValueError("this trace is from an earlier release, which kept no history of lines")
    seconds = (max(ends) - run[0].clock_ns) / 1e9
    if (window.start or 0) >= seconds:
        raise ValueError(f"the trace ends at {seconds:.2f} s, before {window.start or 0:g} s")


def growing(run: Sequence[TraceData], window: Window = WHOLE_RUN) -> list[Growth]:
    """Largest first. Within a window, a line need not keep rising: it is enough that it grew."""
    found: dict[tuple[str, str, int], Growth] = {}
    for series in series_of(run):
        first, last = _bounds(series, window)
        may_leak = not series.is_import and not series.runs_once
        steady = _steady_rise(series, first, last) if may_leak else None
        net = None if window.is_whole else _net_rise(series, first, last)
        rise = max(filter(None, (steady, net)), default=None)
        if rise is None or rise.nbytes < (LEAST_ESTIMATE if series.is_estimate else LEAST_CHANGE):
            continue
        key = series.device, series.frame.file, series.frame.line
        growth = found.setdefault(key, Growth(series.frame, series.device))
        growth.nbytes += rise.nbytes
        growth.bytes_per_second += rise.nbytes * 1e9 / max(rise.duration_ns, 1)
        growth.process_count += 1
        growth.is_estimate |= series.is_estimate
        growth.is_steady |= steady is not None
    stray = LEAST_ESTIMATED_SHARE * sum(each.nbytes for each in found.values() if each.is_estimate)
    kept = (each for each in found.values() if not each.is_estimate or each.nbytes >= stray)
    return sorted(kept, key=lambda growth: -growth.nbytes)


def _bounds(series: Series, window: Window) -> tuple[int, int]:
    """The last moments at or before each end of the window."""
    times = series.times_ns
    start = times[0] if window.start is None else window.start * 1e9
    end = times[-1] if window.end is None else window.end * 1e9
    return max(bisect_right(times, start) - 1, 0), max(bisect_right(times, end) - 1, 0)


def _net_rise(series: Series, first: int, last: int) -> Rise:
    """Less its deepest fall, so that a temporary that happens to be alive is no growth.

    assets/growth.js does the same.
    """
    values = series.nbytes[first : last + 1]
    fall = max(high - value for high, value in zip(accumulate(values, max), values, strict=True))
    return Rise(values[-1] - values[0] - fall, series.times_ns[last] - series.times_ns[first])


def _steady_rise(series: Series, first: int, last: int) -> Rise | None:
    """The rise of a line's floor: what it never again went below, until it was at its highest."""
    values = series.nbytes[first : last + 1]
    clock = series.progress_ns[first : last + 1]
    late = bisect_left(clock, clock[-1] - (clock[-1] - clock[0]) * LONGEST_PAUSE)
    top = max(range(max(late - 1, 0), len(values)), key=values.__getitem__)
    floor = list(accumulate(values[top::-1], min))[::-1]
    gain = floor[-1] - floor[0]
    # Sampling makes a level line jitter, which is not to count as rising.
    rises = [at for at, (low, high) in enumerate(pairwise(floor), 1) if high - low > gain / 2000]
    if len(rises) < FEWEST_RISES:
        return None
    start, end = rises[0] - 1, rises[-1]
    span = clock[end] - clock[start]
    is_brief = span <= SHORTEST_SHARE * (clock[-1] - clock[0])
    has_stopped = clock[-1] - clock[end] > LONGEST_PAUSE * (clock[-1] - clock[start])
    was_as_high_before = 2 * (max(values[: start + 1]) - floor[0]) > gain
    if is_brief or has_stopped or was_as_high_before:
        return None
    quarter, half, late_quarter = (
        bisect_right(clock, clock[start] + span * share, start, end + 1) - 1
        for share in (0.25, 0.5, 0.75)
    )
    # After a warm-up, an estimate that strays a little is no further growth.
    is_even = floor[late_quarter] - floor[quarter] >= min(gain / 4, LEAST_ESTIMATE)
    keeps_pace = floor[end] - floor[half] >= 2 * LEAST_PACE * (floor[half] - floor[quarter])
    # A line whose blocks only vary in size has a floor that rises towards its largest one, too.
    is_higher = floor[late_quarter] > median(values[start : half + 1])
    if not (is_even and keeps_pace and is_higher):
        return None
    # The last step may be a temporary, so it counts for no more than any before it.
    steps = [floor[at] - floor[at - 1] for at in rises]
    excess = max(steps[-1] - max(steps[:-1]), 0)
    return Rise(gain - excess, series.times_ns[first + end] - series.times_ns[first + start])
