"""What would shrink a traced program, as far as its own figures support it."""

from collections.abc import Iterator, Sequence

from mempool._sizes import format_size
from mempool._tracing import processes
from mempool._tracing.blame import Rank, blame_sites, path_in_packages, rank
from mempool._tracing.growth import Growth
from mempool._tracing.lines import HOST, Line, describe, frame_at, memory_name, place
from mempool._tracing.records import DeviceUsage, SparsityFinding, TraceData
from mempool._tracing.span_groups import path_of

NOTABLE_BYTES = 2**20  # below this, no change is worth making
NOTABLE_SHARE = 0.1  # of the peak
NOTABLE_GROWTH = 0.02  # of the peak: a leak is larger by the time that it is mended
MOST_LINES = 3
CHURN_COUNT = 100
CHURN_FACTOR = 10  # bytes freed, over the peak


def advise(
    run: Sequence[TraceData], lines: dict[str, list[Line]], growing: list[Growth], top: int
) -> list[str]:
    """`lines` and `growing` are those of the whole run."""
    peaks = {device: sum(line.peak_bytes for line in its) for device, its in lines.items()}
    peaks[HOST] = max(peaks.get(HOST, 0), sum(data.peak_resident_bytes for data in run))
    leaks = [
        growth
        for growth in growing
        if growth.is_steady and growth.nbytes >= NOTABLE_GROWTH * peaks.get(growth.device, 0)
    ]
    advice = [_on_leak(growth, len(run)) for growth in leaks[:top]]
    if advice:
        advice[0] += " Find what still refers to what it makes, and drop or bound that."
    for who, data in processes.detailed(run):
        refusals = [each for device in data.devices for each in _on_refusal(data, device)]
        advice += [f"In {who}{each}" if who else each for each in refusals]
    finished = all(data.complete and not data.nodes[0].error for data in run)
    for device, its_lines in lines.items():
        leaking = {place(growth.frame) for growth in leaks if growth.device == device}
        others = [line for line in its_lines if place(line.frame) not in leaking]
        advice += _on_peak(device, peaks[device], others, finished)
        advice += _on_churn(peaks[device], its_lines)
    sparse = (each for _, data in processes.detailed(run) for each in _on_sparsity(data, top))
    return advice + list(dict.fromkeys(sparse))


def _on_leak(growth: Growth, process_count: int) -> str:
    about = "about " if growth.is_estimate else ""
    where = f" in {growth.process_count:,} of {process_count:,} processes" * (process_count > 1)
    return (
        f"{place(growth.frame)} keeps growing{where}: by {about}{format_size(growth.nbytes)} of "
        f"{memory_name(growth.device)}, at {format_size(round(growth.bytes_per_second))} a second."
    )


def _on_refusal(data: TraceData, device: DeviceUsage) -> Iterator[str]:
    refusal = device.last_refusal
    if refusal:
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


def _on_peak(device: str, peak: int, lines: list[Line], finished: bool) -> Iterator[str]:
    least = max(NOTABLE_BYTES, NOTABLE_SHARE * peak)
    notable = [
        line for line in lines if line.frame and line.peak_bytes - line.import_bytes >= least
    ]
    for line in sorted(notable, key=lambda line: -line.peak_bytes)[:MOST_LINES]:
        if line.is_import:
            continue
        about = "about " if line.is_estimate else ""
        opening = (
            f"{place(line.frame)} holds {about}{format_size(line.peak_bytes)} of the peak of "
            f"{memory_name(device)} ({line.peak_bytes / peak:.0%})"
        )
        if 2 * line.estimated_bytes > line.peak_bytes:  # Nothing is known of its blocks.
            library = _library_under(line)
            inside = f", made inside {library}" if library else ""
            yield f"{opening}{inside}. Keep less of what it makes, or work on less at a time."
        else:
            noun = "array" if 2 * line.native_peak_bytes < line.peak_bytes else "native block"
            blocks = f"one {noun}" if line.peak_count == 1 else f"{line.peak_count:,} {noun}s"
            yield f"{opening} in {blocks}. {_remedy(line, finished)}"


def _library_under(line: Line) -> str | None:
    """The package, other than NumPy, inside which most of a line's blocks were made."""
    callee = line.callee
    is_library = callee is not None and rank(callee) is not Rank.PLUMBING
    return (*path_in_packages(callee), None)[0] if callee and is_library else None


def _remedy(line: Line, finished: bool) -> str:
    library = _library_under(line)
    # What a dying program leaves alive says nothing about how long it meant to keep it.
    is_kept = finished and line.final_bytes >= line.peak_bytes - line.estimated_bytes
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


def _on_churn(peak: int, lines: list[Line]) -> Iterator[str]:
    # Only the line's own NumPy arrays can be given `out=`.
    own = [line for line in lines if line.kind == "arrays" and not _library_under(line)]
    line = max(own, key=lambda line: line.freed_bytes, default=None)
    least = CHURN_FACTOR * max(peak, NOTABLE_BYTES)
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
