"""The report on a trace. The terminal, notebooks and the page all show this one."""

import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from heapq import nlargest
from typing import TypeVar

from mempool._sizes import format_size
from mempool._tracing.advice import advise
from mempool._tracing.comparison import compare
from mempool._tracing.lines import Line, lines_by_device
from mempool._tracing.records import DeviceUsage, TraceData
from mempool._tracing.span_groups import group_spans, path_of
from mempool._tracing.tables import (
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


def build_report(data: TraceData, baseline: TraceData | None = None, top: int = 8) -> Report:
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top!r}")
    lines = lines_by_device(data)
    tables = list(compare(data, baseline, top)) if baseline else []
    for device, its_lines in zip(data.devices, lines, strict=True):
        tables += _line_tables(device, its_lines, top)
    tables += [*_span_tables(data, top), *_sparsity_tables(data, top)]
    root = data.nodes[0]
    ending = f", ended by {root.error}" if root.error else ""
    return Report(
        f"{root.name}: {format_duration(root.host_total_time_ns or 0)}{ending}",
        [_summary(device) for device in data.devices] or ["No arrays were allocated."],
        advise(data, lines, top),
        [table for table in tables if table.rows],
        list(_notes(data)),
    )


def _summary(device: DeviceUsage) -> str:
    refusals = f"; refused {device.refusal_count:,}" if device.refusal_count else ""
    return (
        f"{device.name}: peak {format_size(device.peak_bytes)} at {format_duration(device.peak_ns)}"
        f"; reserved up to {format_size(device.peak_reserved_bytes)}"
        f"; allocations {device.allocation_count:,} ({format_size(device.allocated_bytes)})"
        f"; alive at the end {format_size(device.final_bytes)}{refusals}"
    )


def _largest(items: Iterable[Item], key: Callable[[Item], int], top: int) -> list[Item]:
    return nlargest(top, filter(key, items), key=key)


def _line_tables(device: DeviceUsage, lines: list[Line], top: int) -> Iterator[Table]:
    def table(title: str, amounts: Callable[[Line], tuple[int, int]]) -> Table:
        ranked = _largest(lines, lambda line: amounts(line)[0], len(lines))
        total = sum(amounts(line)[0] for line in ranked)
        rows: list[list[Cell]] = []
        for line in ranked[:top]:
            nbytes, arrays = amounts(line)
            rows.append([size(nbytes), share(nbytes, total), count(arrays), line.code()])
        rest = sum(amounts(line)[0] for line in ranked[top:])
        footnote = f"and {format_size(rest)} from {len(ranked) - top:,} more" if rest else ""
        return Table(
            f"{title} ({device.name})", ("bytes", "share", "arrays", "line"), rows, footnote
        )

    yield table("Lines holding the peak", lambda line: (line.peak_bytes, line.peak_count))
    yield table("Lines that churn most", lambda line: (line.freed_bytes, line.freed_count))
    yield table("Still alive at the end", lambda line: (line.final_bytes, line.final_count))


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
                f"The {device.name} timeline was thinned to the lowest, highest and last value of "
                f"every {format_duration(device.resolution_ns)}. Totals and the peak are exact."
            )
        if device.earlier_bytes:
            yield (
                f"{format_size(device.earlier_bytes)} was already live in {device.name} pools when "
                "the trace began. It counts as reserved, but not as live."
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
