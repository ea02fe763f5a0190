"""The sentences that open a report: the run as a whole, and first what the trace does not know."""

import os
from collections.abc import Iterator, Sequence

from mempool._sizes import format_size
from mempool._tables import format_duration
from mempool._tracing import processes
from mempool._tracing.accounts import account_for
from mempool._tracing.lines import memory_name
from mempool._tracing.records import TraceData


def summarise(run: Sequence[TraceData]) -> list[str]:
    devices = _on_devices(run[0]) if len(run) == 1 else _on_joint_blocks(run)
    return [*_on_completeness(run), *_on_resident(run), *devices]


def _on_completeness(run: Sequence[TraceData]) -> Iterator[str]:
    unknown = "was killed, crashed or is still running"
    stale = [data for data in run if data.write_error]
    if stale:
        last = format_duration(stale[0].nodes[0].host_total_time_ns or 0)
        who = "This trace" if stale[0] is run[0] else f"The trace of {_workers(stale)}"
        yield (
            f"{who} is incomplete: its file could not be written after {last} "
            f"({os.strerror(min(stale[0].write_error, 999))}). All that came later is missing."
        )
    if not run[0].complete and not run[0].write_error:
        cause = unknown if processes.has_vanished(run[0]) else f"ended by {run[0].nodes[0].error}"
        missing = "Up to a second may be missing, or more if the disk was full"
        yield f"This trace is incomplete: the process {cause}. {missing}."
    vanished = [data for data in run[1:] if processes.has_vanished(data) and not data.write_error]
    if vanished:
        yield f"The trace of {_workers(vanished)} is incomplete: it {unknown}."


def _workers(workers: Sequence[TraceData]) -> str:
    pids = [str(processes.pid_of(data)) for data in workers]
    return f"worker {', '.join(pids[:4])}" + (f" and {len(pids) - 4} more" if pids[4:] else "")


def _on_resident(run: Sequence[TraceData]) -> Iterator[str]:
    peak = processes.joint_resident_peak(run)
    if not peak:
        return
    account = account_for(run)
    subject = "resident memory" if len(run) == 1 else f"resident memory of {len(run):,} processes"
    share = account.unexplained_bytes / max(sum(account), 1)
    yield (
        f"{subject}: peak {format_size(peak)}"
        f", of which {format_size(account.unexplained_bytes)} ({share:.0%}) is unexplained"
    )
    parts = {
        "lines hold": account.line_bytes,
        "from before the trace": account.earlier_bytes,
        "freed and kept for reuse": account.kept_bytes,
        "the tracer": account.tracer_bytes,
    }
    yield "  " + "; ".join(f"{name} {format_size(part)}" for name, part in parts.items() if part)


def _on_joint_blocks(run: Sequence[TraceData]) -> Iterator[str]:
    yield "  pages that processes share are counted for each"
    yield f"arrays and native blocks, all at once: peak {format_size(processes.joint_peak(run))}"


def _on_devices(data: TraceData) -> Iterator[str]:
    if not any(device.is_used for device in data.devices):
        yield "No arrays were allocated." if data.complete else "It ends before any allocation."
    for number, device in enumerate(data.devices):
        if not device.is_used:
            continue
        native = sum(s.peak_bytes for s in data.sites if s.device == number and s.is_native)
        parts = f" (arrays {format_size(device.peak_bytes - native)}, native {format_size(native)})"
        refusals = f"; refused {device.refusal_count:,}" if device.refusal_count else ""
        yield (
            f"blocks in {memory_name(device.name)}: peak {format_size(device.peak_bytes)}"
            f"{parts if native else ''} at {format_duration(device.peak_ns)}"
        )
        yield (
            f"  reserved up to {format_size(device.peak_reserved_bytes)}"
            f"; allocations {device.allocation_count:,} ({format_size(device.allocated_bytes)})"
            f"; alive at the end {format_size(device.final_bytes)}{refusals}"
        )
