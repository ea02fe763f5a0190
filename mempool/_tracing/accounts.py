"""Divides the peak of resident memory among lines, other named causes and the unexplained."""

from collections.abc import Sequence
from typing import NamedTuple

from mempool._tracing.processes import alive_at_resident_peak, host_peak
from mempool._tracing.records import TraceData


class Account(NamedTuple):
    """The parts add up to the peak, unless the estimates overshoot it."""

    unexplained_bytes: int
    line_bytes: int
    earlier_bytes: int  # from before the trace: the interpreter, or a forked worker's parent
    kept_bytes: int  # freed, but still with the pool or malloc
    tracer_bytes: int


def account_for(run: Sequence[TraceData]) -> Account:
    accounts = map(_account_for_process, alive_at_resident_peak(run))
    return Account(*map(sum, zip(*accounts, strict=True)))


def _account_for_process(data: TraceData) -> Account:
    residency = data.residency
    if residency:
        in_lines = sum(
            each.written_bytes
            + (0 if data.sites[each.site].parent is None else each.estimated_bytes)
            for each in residency.holdings
        )
        causes = residency.earlier_bytes, residency.tracer_bytes, residency.kept_bytes
    else:
        in_lines = host_peak(data)
        causes = data.resident[0].resident_bytes if data.resident else 0, 0, 0
    # The lines may have held most at another moment, when the causes were smaller.
    rest = max(data.peak_resident_bytes - in_lines, 0)
    parts = []
    for cause in causes:
        parts.append(min(cause, rest))
        rest -= parts[-1]
    earlier, tracer, kept = parts
    return Account(rest, in_lines, earlier, kept, tracer)
