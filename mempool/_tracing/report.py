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
    Figure,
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
from mempool._tracing.growth import WHOLE_RUN, Growth, Window, check_window, growing
from mempool._tracing.lines import HOST, Line, memory_name, place
from mempool._tracing.records import TraceData
from mempool._tracing.span_groups import group_spans, path_of
from mempool._tracing.summary import summarise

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
        parts.append(_text_list("Advice", self.advice))
        parts += [table.text() for table in self.tables]
        parts.append(_text_list("Notes", self.notes))
        return "\n\n".join(filter(None, parts))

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


def _text_list(heading: str, items: list[str]) -> str:
    return "\n".join([heading, *map(_bullet, items)]) if items else ""


def _html_list(heading: str, items: list[str]) -> str:
    entries = "".join(f"<li>{as_html(item)}</li>" for item in items)
    return f"<h3>{heading}</h3><ul>{entries}</ul>" if items else ""


def build_report(
    run: Sequence[TraceData],
    baseline: TraceData | None = None,
    top: int = 8,
    window: Window = WHOLE_RUN,
) -> Report:
    """`run` is the first process's trace, and then its workers'."""
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top!r}")
    check_window(window, run)
    lines, growths = processes.joint_lines(run), growing(run, window)
    tables = list(compare(run[0], baseline, top)) if baseline else []
    tables.append(_growth_table(growths, window, len(run), top))
    if len(run) > 1:
        tables += processes.process_tables(run, top)
    everybody = "all processes, " if len(run) > 1 else ""
    for device, its_lines in lines.items():
        for title, amounts in LINE_TABLES.items():
            title += f" ({everybody}{memory_name(device)})"
            tables.append(_line_table(title, its_lines, amounts, top))
    for who, data in processes.detailed(run):
        if who and processes.has_vanished(data):
            for device, its_lines in processes.joint_lines([data]).items():
                title = f"Lines holding the peak ({who}{memory_name(device)})"
                tables.append(_line_table(title, its_lines, _at_peak, top))
        for table in *_span_tables(data, top), *_sparsity_tables(data, top):
            tables.append(replace(table, title=f"{table.title}, {who[:-2]}") if who else table)
    root = run[0].nodes[0]
    ending = f", ended by {root.error}" if root.error else ""
    nothing = [] if growths or window.is_whole else [f"No line grew {_stretch(window)}."]
    notes = [note for _, data in processes.detailed(run) for note in _notes(data)]
    return Report(
        f"{root.name}: {format_duration(root.host_total_time_ns or 0)}{ending}",
        [*summarise(run), *nothing],
        advise(run, lines, growths, top),
        [table for table in tables if table.rows],
        list(dict.fromkeys([*_on_estimates(lines.get(HOST, [])), *notes])),
    )


def _stretch(window: Window) -> str:
    end = "the end" if window.end is None else f"{window.end:g} s"
    return f"from {window.start or 0:g} s to {end}"


def _marked(figure: Figure, is_estimate: bool) -> Figure:
    return figure._replace(text=f"~{figure.text}") if is_estimate else figure


def _growth_table(growths: list[Growth], window: Window, process_count: int, top: int) -> Table:
    rows: list[list[Cell]] = []
    for growth in growths[:top]:
        rate = size(round(growth.bytes_per_second))
        figures = size(growth.nbytes), rate._replace(text=f"{rate.text}/s")
        rows.append(
            [
                *(_marked(figure, growth.is_estimate) for figure in figures),
                *([count(growth.process_count)] if process_count > 1 else []),
                memory_name(growth.device).removesuffix(" memory"),
                Line(growth.frame).code(),
            ]
        )
    return Table(
        "Lines that keep growing" if window.is_whole else f"Lines that grew {_stretch(window)}",
        ("growth", "rate", *(["processes"] if process_count > 1 else []), "device", "line"),
        rows,
        f"and {len(growths) - top:,} more" if len(growths) > top else "",
    )


def _on_estimates(lines: list[Line]) -> Iterator[str]:
    if any(line.is_estimate for line in lines):
        yield (
            "A figure marked ~ is an estimate, from samples of Python's objects, small blocks and "
            "the growth of resident memory."
        )
    unwritten = sum(line.unwritten_bytes for line in lines)
    if unwritten >= max(sum(line.peak_bytes for line in lines) // 10, 2**20):
        most = max(lines, key=lambda line: line.unwritten_bytes)
        yield (
            f"{format_size(unwritten)} was allocated but not written at the peak, most of it by "
            f"{place(most.frame)}. It took no memory, and is left out of the lines' figures."
        )


def _largest(items: Iterable[Item], key: Callable[[Item], int], top: int) -> list[Item]:
    return nlargest(top, filter(key, items), key=key)


def _at_peak(line: Line) -> tuple[int, int]:
    return line.peak_bytes, line.peak_count


LINE_TABLES: dict[str, Callable[[Line], tuple[int, int]]] = {
    "Lines holding the peak": _at_peak,
    "Lines that churn most": lambda line: (line.freed_bytes, line.freed_count),
    "Blocks still alive at the end": lambda line: (line.final_bytes, line.final_count),
}


def _line_table(
    title: str, lines: list[Line], amounts: Callable[[Line], tuple[int, int]], top: int
) -> Table:
    ranked = _largest(lines, lambda line: amounts(line)[0], len(lines))
    total = sum(amounts(line)[0] for line in ranked)
    rows: list[list[Cell]] = []
    for line in ranked[:top]:
        nbytes, blocks = amounts(line)
        is_peak = amounts is _at_peak
        figure = _marked(size(nbytes), is_peak and line.is_estimate)
        kind = line.peak_kind if is_peak else line.kind
        rows.append([figure, share(nbytes, total), count(blocks), kind, line.code()])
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
    is_worker = data.process is not None and not data.process.first
    for device in data.devices:
        if device.resolution_ns:
            yield (
                f"The timeline of {memory_name(device.name)} was thinned to the lowest, highest "
                f"and last value of every {format_duration(device.resolution_ns)}."
            )
        if device.earlier_bytes and not is_worker:
            yield (
                f"{format_size(device.earlier_bytes)} of {memory_name(device.name)} was already "
                "live when the trace began. It is no line's."
            )
    if data.process and data.process.why_not_malloc:
        fate = "are only estimated" if data.residency else "were not traced"
        yield f"Native blocks {fate}: {data.process.why_not_malloc}."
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
