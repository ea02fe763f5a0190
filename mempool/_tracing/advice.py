"""What would shrink a traced program, from its own figures."""

from collections.abc import Iterator

from mempool._sizes import format_size
from mempool._tracing.blame import Rank, blame_sites, path_in_packages, rank
from mempool._tracing.lines import Line, describe, frame_at, memory_name, place
from mempool._tracing.records import DeviceUsage, SparsityFinding, TraceData
from mempool._tracing.span_groups import path_of

NOTABLE_BYTES = 2**20  # below this, no change is worth making
NOTABLE_SHARE = 0.2  # of the peak
CHURN_COUNT = 100
CHURN_FACTOR = 10  # bytes freed, over the peak


def advise(data: TraceData, lines: list[list[Line]], top: int) -> list[str]:
    advice: list[str] = []
    for device, its_lines in zip(data.devices, lines, strict=True):
        advice += _on_refusal(data, device)
        advice += _on_peak(device, its_lines, finished=data.complete and not data.nodes[0].error)
        advice += _on_churn(device, its_lines)
    return advice + _on_sparsity(data, top)


def _on_refusal(data: TraceData, device: DeviceUsage) -> Iterator[str]:
    if refusal := device.last_refusal:
        frame = frame_at(data, blame_sites(data)[refusal.site].frame)
        remedy = (
            "The request is larger than all that was live: check its shape, or work in slices."
            if refusal.requested_bytes > refusal.live_bytes + device.earlier_bytes
            else "Free or shrink what holds the peak before this line runs."
        )
        yield (
            f"{describe(frame)} was refused {format_size(refusal.requested_bytes)} of "
            f"{memory_name(device.name)}, with {format_size(refusal.live_bytes)} live. {remedy}"
        )


def _on_peak(device: DeviceUsage, lines: list[Line], finished: bool) -> Iterator[str]:
    least = max(NOTABLE_BYTES, NOTABLE_SHARE * device.peak_bytes)
    notable = [line for line in lines if line.peak_bytes >= least]
    for line in sorted(notable, key=lambda line: -line.peak_bytes):
        noun = "array" if 2 * line.native_peak_bytes < line.peak_bytes else "native block"
        blocks = f"one {noun}" if line.peak_count == 1 else f"{line.peak_count:,} {noun}s"
        yield (
            f"{place(line.frame)} holds {format_size(line.peak_bytes)} of the peak of "
            f"{memory_name(device.name)} ({line.peak_bytes / max(device.peak_bytes, 1):.0%}) "
            f"in {blocks}. " + _remedy(line, finished)
        )


def _library_under(line: Line) -> str | None:
    """The package, other than NumPy, inside which most of a line's blocks were made."""
    callee = line.callee
    is_library = callee is not None and rank(callee) is not Rank.PLUMBING
    return (*path_in_packages(callee), None)[0] if callee and is_library else None


def _remedy(line: Line, finished: bool) -> str:
    library = _library_under(line)
    # What a dying program leaves alive says nothing about how long it meant to keep it.
    is_kept = finished and line.final_bytes >= line.peak_bytes
    # Many blocks prove nothing: a library call holds a few large ones among dozens of tiny ones.
    if 2 * line.piled_bytes > line.peak_bytes:
        if not library and line.kind == "arrays":
            return "They pile up: reduce each as it comes, or write them to disk, and keep none."
        return (
            "If a loop keeps them, reduce each as it comes. If they are the parts of one table or "
            "model, load less of it at a time, or use a narrower dtype."
        )
    if is_kept:
        return (
            "As much was still alive at the end: `del` what is no longer needed, map it from a "
            "file, or use a narrower dtype."
        )
    if library:
        return (
            f"That is made inside {library}: give it less at a time or a narrower dtype, and look "
            "for an option that avoids a copy."
        )
    if line.peak_count > 1:
        return (
            "Where they are temporaries, `out=` and in-place operators avoid them, and working in "
            "slices shrinks them."
        )
    return f"Working in ten slices would save up to {format_size(line.peak_bytes * 9 // 10)}."


def _on_churn(device: DeviceUsage, lines: list[Line]) -> Iterator[str]:
    # Only the line's own NumPy arrays can be given `out=`.
    own = [line for line in lines if line.kind == "arrays" and not _library_under(line)]
    line = max(own, key=lambda line: line.freed_bytes, default=None)
    least = CHURN_FACTOR * max(device.peak_bytes, NOTABLE_BYTES)
    if line and line.freed_count >= CHURN_COUNT and line.freed_bytes >= least:
        yield (
            f"{place(line.frame)} made and dropped {line.freed_count:,} arrays, "
            f"{format_size(line.freed_bytes)} in all. Writing into one array with `out=` would "
            "save that traffic."
        )


def _on_sparsity(data: TraceData, top: int) -> list[str]:
    """Advise on the largest tensors, and only once on one that a loop attaches many times."""

    def dense_bytes(finding: SparsityFinding) -> int:
        return data.nodes[finding.node_id].dense_bytes or 0

    advice: dict[str, str] = {}
    for finding in sorted(data.sparsity, key=dense_bytes, reverse=True):
        if finding.advice and len(advice) < top:
            path = path_of(data.nodes, data.nodes[finding.node_id])
            zeros = f"{finding.sparsity or 0:.1%}"
            advice.setdefault(path, f"Tensor {path} is {zeros} zeros. {finding.advice[0]}")
    return list(advice.values())
