"""What changed between two traces."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from mempool._tables import Cell, Figure, Table, count, duration, size
from mempool._tracing.lines import Line, lines_by_device, memory_name
from mempool._tracing.records import TraceData
from mempool._tracing.span_groups import group_spans

Show = Callable[[int], Figure]
Key = tuple[str, ...]

COLUMNS = ("baseline", "this run", "change")


def compare(data: TraceData, baseline: TraceData, top: int) -> Iterator[Table]:
    yield Table("Compared with the baseline", (*COLUMNS, "figure"), list(_totals(data, baseline)))

    (before, old_lines), (after, new_lines) = _peak_by_line(baseline), _peak_by_line(data)
    lines = {**old_lines, **new_lines}
    rows = [
        [*_change(before[key], after[key], size), memory_name(key[0]), lines[key].code()]
        for key in _most_changed(before, after, top)
    ]
    if rows:
        yield Table("Lines whose part of the peak changed most", (*COLUMNS, "device", "line"), rows)

    (old_peaks, old_times), (new_peaks, new_times) = _by_span(baseline), _by_span(data)
    for figure, old, new, show in (
        ("peak", old_peaks, new_peaks, size),
        ("time", old_times, new_times, duration),
    ):
        keys = _most_changed(old, new, top)
        if keys:
            rows = [[*_change(old[key], new[key], show), key[0]] for key in keys]
            yield Table(f"Spans whose {figure} changed most", (*COLUMNS, "span"), rows)


def _change(before: int, after: int, show: Show) -> list[Cell]:
    text = "none"
    if after != before:
        text = ("+" if after > before else "-") + show(abs(after - before)).text
        text += f" ({after / before - 1:+.0%})" if before else ""
    return [show(before), show(after), Figure(text, after - before)]


def _most_changed(before: Counter[Key], after: Counter[Key], top: int) -> list[Key]:
    changed = [key for key in {**before, **after} if before[key] != after[key]]
    return sorted(changed, key=lambda key: -abs(after[key] - before[key]))[:top]


def _totals(data: TraceData, baseline: TraceData) -> Iterator[list[Cell]]:
    old, new = ({device.name: device for device in each.devices} for each in (baseline, data))
    for name in {**new, **old}:
        for label, field, show in (
            ("peak", "peak_bytes", size),
            ("allocated", "allocated_bytes", size),
            ("allocations", "allocation_count", count),
            ("alive at the end", "final_bytes", size),
        ):
            before, after = (getattr(each.get(name), field, 0) for each in (old, new))
            yield [*_change(before, after, show), f"{memory_name(name)}: {label}"]
    if baseline.peak_resident_bytes and data.peak_resident_bytes:
        change = _change(baseline.peak_resident_bytes, data.peak_resident_bytes, size)
        yield [*change, "resident memory: peak"]
    before, after = (each.nodes[0].host_total_time_ns or 0 for each in (baseline, data))
    yield [*_change(before, after, duration), "time"]


def _peak_by_line(data: TraceData) -> tuple[Counter[Key], dict[Key, Line]]:
    """Lines are matched by their text, so that an edit above them, or a move, changes nothing."""
    peaks: Counter[Key] = Counter()
    examples = {}
    for device, lines in zip(data.devices, lines_by_device(data), strict=True):
        for line in lines:
            key: Key = (device.name,)
            frame = line.frame
            if frame:
                text = frame.source.strip() or str(frame.line)
                key += (PurePosixPath(frame.file).name, frame.function, text)
            peaks[key] += line.compared_bytes
            examples[key] = line
    return peaks, examples


def _by_span(data: TraceData) -> tuple[Counter[Key], Counter[Key]]:
    peaks: Counter[Key] = Counter()
    times: Counter[Key] = Counter()
    for group in group_spans(data.nodes):
        key = (group.path,)
        peaks[key] = max(peaks[key], group.peak_bytes)
        times[key] += group.total_ns
    return peaks, times
