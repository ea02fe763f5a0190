"""The report on a trace. The terminal, notebooks and the page all show this one."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from typing import TypeVar

from mempool._sizes import format_size
from mempool._tables import (
    Cell,
    Code,
    Table,
    as_html,
    count,
    duration,
    format_duration,
    printable,
    share,
    size,
)
from mempool._tracing import processes
from mempool._tracing.advice import advise
from mempool._tracing.comparison import compare
from mempool._tracing.lines import Line, lines_by_device, memory_name
from mempool._tracing.records import TraceData
from mempool._tracing.span_groups import group_spans, path_of

Item = TypeVar("Item")


@dataclass(frozen=True)
class Report:
    title: str
    summary: list[str]
    advice: list[str]
    tables: list[Table]
    notes: list[str]

    def text(self) -> str:
        parts = ["\n".join(map(printable, [self.title, *self.summary]))]
        parts += [table.text() for table in self.tables]
        for heading, items in (("Advice", self.advice), ("Notes", self.notes)):
            if items:
                parts.append("\n".join([heading, *map(_bullet, items)]))
        return "\n\n".join(parts)

    def html(self) -> str:
        return self.opening_html() + self.tables_html()

    def opening_html(self) -> str:
        summary = "".join(f"<p>{as_html(each)}</p>" for each in self.summary)
        lists = _html_list("Advice", self.advice) + _html_list("Notes", self.notes)
        return f"<h2>{as_html(self.title)}</h2>{summary}{lists}"

    def tables_html(self) -> str:
        return "".join(table.html() for table in self.tables)


def _bullet(text: str) -> str:
    lines = textwrap.wrap(printable(text), 96, break_long_words=False, break_on_hyphens=False)
    return "  - " + "\n    ".join(lines)


def _html_list(heading: str, items: list[str]) -> str:
    entries = "".join(f"<li>{as_html(item)}</li>" for item in items)
    return f"<h3>{heading}</h3><ul>{entries}</ul>" if items else ""


def build_report(
    run: Sequence[TraceData], baseline: TraceData | None = None, top: int = 8
) -> Report:
    """`run` is the first process's trace, and then its workers'."""
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top!r}")
    first, advice = run[0], []
    tables = list(compare(first, baseline, top)) if baseline else []
    if len(run) > 1:
        tables += processes.process_tables(run, top)
        title = "Lines holding each process's peak, summed"
        tables.append(_line_table(title, processes.joint_lines(run), _at_peak, top))
    for who, data in processes.detailed(run):
        lines = lines_by_device(data)
        for device, its_lines in zip(data.devices, lines, strict=True):
            for title, amounts in LINE_TABLES.items():
                title += f" ({who}{memory_name(device.name)})"
                tables.append(_line_table(title, its_lines, amounts, top))
        for table in *_span_tables(data, top), *_sparsity_tables(data, top):
            tables.append(replace(table, title=f"{table.title}, {who[:-2]}") if who else table)
        advice += [f"In {who}{each}" if who else each for each in advise(data, lines, top)]
    root = first.nodes[0]
    ending = f", ended by {root.error}" if root.error else ""
    return Report(
        f"{root.name}: {format_duration(root.host_total_time_ns or 0)}{ending}",
        [*_on_completeness(run), *_summary(first), *_joint_summary(run)],
        advice,
        [table for table in tables if table.rows],
        list(dict.fromkeys(note for _, data in processes.detailed(run) for note in _notes(data))),
    )


def _on_completeness(run: Sequence[TraceData]) -> Iterator[str]:
    unknown = "was killed, crashed or is still running"
    if not run[0].complete:
        cause = unknown if processes.has_vanished(run[0]) else f"ended by {run[0].nodes[0].error}"
        missing = "Up to a second may be missing, or more if the disk was full"
        yield f"This trace is incomplete: the process {cause}. {missing}."
    if pids := [str(processes.pid_of(data)) for data in run[1:] if processes.has_vanished(data)]:
        more = f" and {len(pids) - 4} more" if len(pids) > 4 else ""
        yield f"The trace of worker {', '.join(pids[:4])}{more} is incomplete: it {unknown}."


def _summary(data: TraceData) -> Iterator[str]:
    if not data.devices:
        yield "No arrays were allocated." if data.complete else "It ends before any allocation."
    for number, device in enumerate(data.devices):
        native = sum(s.peak_bytes for s in data.sites if s.device == number and s.is_native)
        parts = f" (arrays {format_size(device.peak_bytes - native)}, native {format_size(native)})"
        refusals = f"; refused {device.refusal_count:,}" if device.refusal_count else ""
        yield (
            f"{memory_name(device.name)}: peak {format_size(device.peak_bytes)}"
            f"{parts if native else ''} at {format_duration(device.peak_ns)}"
        )
        yield (
            f"  reserved up to {format_size(device.peak_reserved_bytes)}"
            f"; allocations {device.allocation_count:,} ({format_size(device.allocated_bytes)})"
            f"; alive at the end {format_size(device.final_bytes)}{refusals}"
        )
    if data.resident:
        yield (
            f"resident memory: peak {format_size(data.peak_resident_bytes)}, "
            f"from {format_size(data.resident[0].resident_bytes)} at the start"
        )


def _joint_summary(run: Sequence[TraceData]) -> Iterator[str]:
    if len(run) > 1:
        yield (
            f"all {len(run):,} processes at once: peak {format_size(processes.joint_peak(run))}"
            f"; resident {format_size(processes.joint_resident_peak(run))}, "
            "with shared pages counted for each"
        )


def _largest(items: Iterable[Item], key: Callable[[Item], int], top: int) -> list[Item]:
    return nlargest(top, filter(key, items), key=key)


def _at_peak(line: Line) -> tuple[int, int]:
    return line.peak_bytes, line.peak_count


LINE_TABLES: dict[str, Callable[[Line], tuple[int, int]]] = {
    "Lines holding the peak": _at_peak,
    "Lines that churn most": lambda line: (line.freed_bytes, line.freed_count),
    "Still alive at the end": lambda line: (line.final_bytes, line.final_count),
}


def _line_table(
    title: str, lines: list[Line], amounts: Callable[[Line], tuple[int, int]], top: int
) -> Table:
    ranked = _largest(lines, lambda line: amounts(line)[0], len(lines))
    total = sum(amounts(line)[0] for line in ranked)
    rows: list[list[Cell]] = []
    for line in ranked[:top]:
        nbytes, blocks = amounts(line)
        rows.append([size(nbytes), share(nbytes, total), count(blocks), line.kind, line.code()])
    rest = sum(amounts(line)[0] for line in ranked[top:])
    footnote = f"and {format_size(rest)} from {len(ranked) - top:,} more" if rest else ""
    return Table(title, ("bytes", "share", "blocks", "kind", "line"), rows, footnote)


def _span_tables(data: TraceData, top: int) -> Iterator[Table]:
    groups = group_spans(data.nodes)
    yield Table(
        "Heaviest spans",
        ("peak", "allocated", "residual", "calls", "span"),
        [
            [
                *map(size, (each.peak_bytes, each.allocated_bytes, each.residual_bytes)),
                count(each.calls),
                each.path,
            ]
            for each in _largest(groups, lambda group: group.peak_bytes, top)
        ],
    )
    yield Table(
        "Slowest spans",
        ("self", "total", "calls", "span"),
        [
            [duration(each.self_ns), duration(each.total_ns), count(each.calls), each.path]
            for each in _largest(groups, lambda group: group.self_ns, top)
        ],
    )
    for clock in sorted({clock for group in groups for clock in group.busy_ns}):
        timed = [(group.busy_ns[clock], group) for group in groups if clock in group.busy_ns]
        yield Table(
            f"Slowest device spans ({clock})",
            ("busy", "calls", "span"),
            [
                [duration(busy_ns), count(group.calls), group.path]
                for busy_ns, group in nlargest(top, timed, key=lambda pair: pair[0])
            ],
        )


def _sparsity_tables(data: TraceData, top: int) -> Iterator[Table]:
    rows: dict[str, list[Cell]] = {}
    tensors = [(data.nodes[finding.node_id], finding) for finding in data.sparsity]
    for node, finding in sorted(tensors, key=lambda pair: -(pair[0].dense_bytes or 0)):
        path = path_of(data.nodes, node)
        problem = f": not analysed: {finding.problem}" if finding.problem else ""
        zeros = share(finding.sparsity or 0, finding.sparsity is not None)
        label = f"{path} {node.shape} {node.dtype}{problem}"
        rows.setdefault(path, [size(node.dense_bytes), zeros, Code(label, finding.advice)])
    yield Table("Largest analysed tensors", ("dense", "zeros", "tensor"), list(rows.values())[:top])


def _notes(data: TraceData) -> Iterator[str]:
    for device in data.devices:
        if device.resolution_ns:
            yield (
                f"The timeline of {memory_name(device.name)} was thinned to the lowest, highest "
                f"and last value of every {format_duration(device.resolution_ns)}."
            )
        if device.earlier_bytes:
            yield (
                f"{format_size(device.earlier_bytes)} of {memory_name(device.name)} was already "
                "live when the trace began. It counts as reserved, but not as live."
            )
    if data.process and data.process.why_not_malloc:
        yield f"Native blocks were not traced: {data.process.why_not_malloc}."
    if data.sampled_allocations:
        yield (
            f"{data.sampled_allocations:,} arrays under 1 KiB were counted by sampling, so each "
            "line's part of them is an estimate."
        )
    if data.dropped_nodes:
        yield (
            f"{data.dropped_nodes:,} spans and tensors past the first {len(data.nodes):,} nodes "
            "were not kept. Their bytes count towards the enclosing span."
        )
    if data.shortened_stacks:
        yield (
            f"The stacks of {data.shortened_stacks:,} allocations were too deep or too varied to "
            "keep whole. Their bytes count towards the part that was kept."
        )
    if data.lost_allocations:
        yield f"{data.lost_allocations:,} allocations are missing: the tracer ran out of memory."
