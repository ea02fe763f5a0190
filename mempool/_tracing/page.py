"""One self-contained HTML page. Plotly draws the charts, and its script is copied into the page."""

import json
from collections.abc import Iterator, Sequence
from heapq import nlargest
from importlib.resources import files
from os.path import basename
from string import Template
from typing import Any

from mempool._extras import needs_extra
from mempool._files import FilePath, write_text
from mempool._sizes import format_size
from mempool._tables import as_html, duration, format_duration, printable, size
from mempool._tracing.growth import LEAST_ESTIMATE, Window
from mempool._tracing.lines import HOST, describe, frame_at, holdings_by_site, memory_name, place
from mempool._tracing.processes import detailed, joint_resident
from mempool._tracing.records import DeviceUsage, GraphNode, TraceData
from mempool._tracing.report import build_report
from mempool._tracing.series import LEAST_CHANGE, series_of

# These bound the page's size, however large the trace.
TABLE_ROWS = 200
MAX_FLAME_BOXES = 1500
THINNEST_FLAME_BOX = 0.001  # of the peak: about a pixel
MAX_TREE_NODES = 5000
MAX_SERIES = 500
MAX_JOINT_SAMPLES = 4000
MAX_LABEL_LENGTH = 200


def write_page(
    run: Sequence[TraceData], baseline: TraceData | None, path: FilePath, window: Window
) -> None:
    with needs_extra("report"):
        from plotly.offline import get_plotlyjs

    def asset(name: str) -> str:
        return (files("mempool._tracing") / "assets" / name).read_text(encoding="utf-8")

    data, report = run[0], build_report(run, baseline, TABLE_ROWS, window)
    content = {
        "timelines": list(_timelines(run)),
        "series": _series(run),
        "nodes": [_tree_row(node) for node in _shown_nodes(data.nodes)],
        "nodeCount": len(data.nodes),
    }
    page = Template(asset("page.html")).substitute(
        title=as_html(data.nodes[0].name),
        style=asset("page.css"),
        opening=report.opening_html(),
        tables=report.tables_html(),
        # With no "<" in it, no name can end the element or open a comment.
        content=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script=asset("growth.js") + asset("charts.js") + asset("tables.js"),
    )
    write_text(path, page)


def _label(text: str) -> str:
    return printable(text[:MAX_LABEL_LENGTH])


def _timelines(run: Sequence[TraceData]) -> Iterator[dict[str, Any]]:
    if len(run) > 1:
        samples = joint_resident(run)
        step = len(samples) // MAX_JOINT_SAMPLES + 1
        groups = (samples[at : at + step] for at in range(0, len(samples), step))
        highest = [max(group, key=lambda sample: sample[1]) for group in groups]
        resident = {
            "seconds": [time_ns / 1e9 for time_ns, _ in highest],
            "bytes": [nbytes for _, nbytes in highest],
        }
        yield {
            "name": "all processes",
            "resident": resident,
            "process": None,
            "device": HOST,
            "offset": 0,
        }
    for who, data in detailed(run):
        for number, device in enumerate(data.devices):
            yield {
                **_timeline(who, data, device),
                "flame": _flame(data, number),
                "process": next(at for at, each in enumerate(run) if each is data),
                "device": device.name,
                "offset": (data.clock_ns - run[0].clock_ns) / 1e9,
            }


def _series(run: Sequence[TraceData]) -> list[dict[str, Any]]:
    return [
        {
            "place": _label(place(series.frame)),
            "source": _label(series.frame.source.strip()),
            "process": series.process,
            "device": series.device,
            "estimate": series.is_estimate,
            "least": LEAST_ESTIMATE if series.is_estimate else LEAST_CHANGE,
            "seconds": [round(time_ns / 1e9, 4) for time_ns in series.times_ns],
            "bytes": series.nbytes,
        }
        for series in nlargest(MAX_SERIES, series_of(run), key=lambda each: max(each.nbytes))
    ]


def _timeline(who: str, data: TraceData, device: DeviceUsage) -> dict[str, Any]:
    def series(samples: Sequence[tuple[int, ...]], column: int) -> dict[str, list[float]]:
        """The last value holds until the trace ends."""
        times = [*(sample[0] for sample in samples), data.nodes[0].host_total_time_ns or 0]
        values = [sample[column] for sample in (*samples, *samples[-1:])]
        return {"seconds": [time_ns / 1e9 for time_ns in times], "bytes": [*values]}

    resident = data.resident if device.name == HOST else ()
    time_ns, nbytes = max(
        resident, key=lambda each: each[1], default=(device.peak_ns, device.peak_bytes)
    )
    return {
        "name": _label(who + memory_name(device.name)),
        "live": series(device.timeline, 1),
        "reserved": series(device.timeline, 2),
        "resident": series(resident, 1),
        "peak": [time_ns / 1e9, nbytes, format_size(nbytes)],
        "refusedAt": device.last_refusal and device.last_refusal.time_ns / 1e9,
    }


def _flame(data: TraceData, device: int) -> list[dict[str, Any]]:
    holdings = [each for each in holdings_by_site(data) if data.sites[each.site].device == device]
    held = {each.site: each.written_bytes + each.estimated_bytes for each in holdings}
    estimated = {each.site: each.estimated_bytes for each in holdings}
    for number in reversed(held):
        parent = data.sites[number].parent
        if parent is not None:
            held[parent] += held[number]
            estimated[parent] += estimated[number]
    least = max(max(held.values(), default=0) * THINNEST_FLAME_BOX, 1)
    visible = [number for number, nbytes in held.items() if nbytes >= least]
    boxes = []
    # A caller holds at least what its callee does, and wins ties, so none is left out.
    for number in sorted(nlargest(MAX_FLAME_BOXES, visible, key=held.__getitem__)):
        site = data.sites[number]
        frame = frame_at(data, site.frame)
        boxes.append(
            {
                "id": str(number),
                "parent": "" if site.parent is None else str(site.parent),
                "label": _label(f"{frame.function} {basename(frame.file)}:{frame.line}")
                if frame
                else ("native blocks" if site.is_native else "peak"),
                "place": _label(describe(frame)) if frame else "",
                "source": _label(frame.source.strip()) if frame else "",
                "own": bool(frame and not frame.library),
                "bytes": held[number],
                "size": "~" * (10 * estimated[number] > held[number]) + format_size(held[number]),
            }
        )
    return boxes


def _shown_nodes(nodes: tuple[GraphNode, ...]) -> list[GraphNode]:
    """Keep the nodes with the greatest share of the bytes or of the time, and their ancestors."""
    peak, time = nodes[0].peak_live_bytes or 1, nodes[0].host_total_time_ns or 1
    weights = [
        max(
            (node.peak_live_bytes or node.dense_bytes or 0) / peak,
            (node.host_total_time_ns or 0) / time,
        )
        for node in nodes
    ]
    for node in reversed(nodes):
        if node.parent_id is not None:
            weights[node.parent_id] = max(weights[node.parent_id], weights[node.id])
    kept = nlargest(MAX_TREE_NODES, range(len(nodes)), key=weights.__getitem__)
    return [nodes[node_id] for node_id in sorted(kept)]


def _tree_row(node: GraphNode) -> dict[str, Any]:
    details = [node.kind.value]
    if node.shape is not None:
        details.append(f"{node.shape} {node.dtype} on {node.device}")
    if len(node.device_memory) > 1:
        details += [
            f"{memory_name(each.device)} peak {format_size(each.peak_live_bytes)}"
            for each in node.device_memory
        ]
    details += [
        f"{each.device} busy {format_duration(each.busy_ns)}" for each in node.device_timings
    ]
    if node.error:
        details.append(f"ended by {node.error}")
    times = node.start_ns, node.host_total_time_ns, node.host_self_time_ns
    sizes = node.allocated_bytes, node.peak_live_bytes, node.residual_bytes, node.dense_bytes
    return {
        "id": node.id,
        "parent": node.parent_id,
        "name": _label(node.name),
        "details": _label(", ".join(details)),
        "figures": [*map(duration, times), *map(size, sizes)],
    }
