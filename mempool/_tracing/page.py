"""One self-contained HTML page. Plotly draws the charts, and its script is copied into the page."""

import json
from collections.abc import Sequence
from heapq import nlargest
from importlib.resources import files
from os.path import basename
from string import Template
from typing import Any

from mempool._extras import needs_extra
from mempool._files import FilePath, write_text
from mempool._sizes import format_size
from mempool._tables import as_html, duration, format_duration, printable, size
from mempool._tracing.lines import describe, frame_at, memory_name
from mempool._tracing.processes import HOST, detailed
from mempool._tracing.records import DeviceUsage, GraphNode, TraceData
from mempool._tracing.report import build_report

# These bound the page's size, however large the trace.
TABLE_ROWS = 200
MAX_FLAME_BOXES = 1500
THINNEST_FLAME_BOX = 0.001  # of the peak: about a pixel
MAX_TREE_NODES = 5000
MAX_LABEL_LENGTH = 200


def write_page(run: Sequence[TraceData], baseline: TraceData | None, path: FilePath) -> None:
    with needs_extra("report"):
        from plotly.offline import get_plotlyjs

    def asset(name: str) -> str:
        return (files("mempool._tracing") / "assets" / name).read_text(encoding="utf-8")

    data, report = run[0], build_report(run, baseline, TABLE_ROWS)
    content = {
        "devices": [
            {**_timeline(who, process, device), "flame": _flame(process, number)}
            for who, process in detailed(run)
            for number, device in enumerate(process.devices)
        ],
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
        script=asset("charts.js") + asset("tables.js"),
    )
    write_text(path, page)


def _label(text: str) -> str:
    return printable(text[:MAX_LABEL_LENGTH])


def _timeline(who: str, data: TraceData, device: DeviceUsage) -> dict[str, Any]:
    def series(samples: Sequence[tuple[int, ...]], column: int) -> dict[str, list[float]]:
        """The last value holds until the trace ends."""
        times = [*(sample[0] for sample in samples), data.nodes[0].host_total_time_ns or 0]
        values = [sample[column] for sample in (*samples, *samples[-1:])]
        return {"seconds": [time_ns / 1e9 for time_ns in times], "bytes": [*values]}

    return {
        "name": _label(who + memory_name(device.name)),
        "live": series(device.timeline, 1),
        "reserved": series(device.timeline, 2),
        "resident": series(data.resident if device.name == HOST else (), 1),
        "peak": [device.peak_ns / 1e9, device.peak_bytes, format_size(device.peak_bytes)],
        "refusedAt": device.last_refusal and device.last_refusal.time_ns / 1e9,
    }


def _flame(data: TraceData, device: int) -> list[dict[str, Any]]:
    held = {at: site.peak_bytes for at, site in enumerate(data.sites) if site.device == device}
    for number in reversed(held):
        if (parent := data.sites[number].parent) is not None:
            held[parent] += held[number]
    least = max(data.devices[device].peak_bytes * THINNEST_FLAME_BOX, 1)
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
                "size": format_size(held[number]),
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
