"""Exports to Chrome's trace event format, which Perfetto opens."""

import json
from collections import defaultdict
from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Any

from mempool._files import FilePath, write_text
from mempool._tracing.lines import memory_name
from mempool._tracing.records import GraphNode, NodeKind, TraceData

PROCESS = 1
ARGUMENTS = (
    "host_self_time_ns",
    "allocated_bytes",
    "peak_live_bytes",
    "residual_bytes",
    "dense_bytes",
    "shape",
    "dtype",
    "device",
    "error",
)


def write_chrome(data: TraceData, path: FilePath) -> None:
    events = [{"pid": PROCESS, **event} for event in (*_node_events(data), *_counter_events(data))]
    write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ns"}) + "\n")


def _node_events(data: TraceData) -> Iterator[dict[str, Any]]:
    yield {"ph": "M", "name": "process_name", "args": {"name": data.nodes[0].name}}
    tracks = _Tracks()
    for node in data.nodes:
        arguments = {name: getattr(node, name) for name in ARGUMENTS}
        arguments |= {f"busy_ns {each.clock_id}": each.busy_ns for each in node.device_timings}
        event = {
            "name": node.name,
            "cat": node.kind.value,
            "tid": tracks.place(node),
            "ts": node.start_ns / 1000,
            "args": {name: value for name, value in arguments.items() if value is not None},
        }
        if node.kind is NodeKind.TENSOR:
            yield {**event, "ph": "i", "s": "t"}
        else:
            yield {**event, "ph": "X", "dur": (node.host_total_time_ns or 0) / 1000}
    for track, name in tracks.names.items():
        yield {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": name}}


def _counter_events(data: TraceData) -> Iterator[dict[str, Any]]:
    for device in data.devices:
        for sample in device.timeline:
            values = {"live": sample.live_bytes, "reserved": sample.reserved_bytes}
            name = memory_name(device.name)
            yield {"ph": "C", "name": name, "ts": sample.time_ns / 1000, "args": values}
    for time_ns, nbytes in data.resident:
        values = {"resident": nbytes}
        yield {"ph": "C", "name": "resident memory", "ts": time_ns / 1000, "args": values}


class _Tracks:
    """Slices on one track must nest, so spans that overlap, as tasks do, get further tracks."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        # For each node: its track, its end, and the end of the last child put beneath it there.
        self._placed: dict[int | None, tuple[int, int, int]] = {}
        self._idle_from: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)

    def place(self, node: GraphNode) -> int:
        thread, end = node.thread or "", node.start_ns + (node.host_total_time_ns or 0)
        track, parent_end, sibling_end = self._placed.get(node.parent_id, (0, 0, 0))
        if node.kind is NodeKind.TENSOR:
            return track
        if self.names.get(track) == thread and sibling_end <= node.start_ns and end <= parent_end:
            self._placed[node.parent_id] = track, parent_end, end
        else:
            idle = self._idle_from[thread]
            is_reusable = idle and idle[0][0] <= node.start_ns
            track = heappop(idle)[1] if is_reusable else len(self.names) + 1
            self.names[track] = thread
            heappush(idle, (end, track))
        self._placed[node.id] = track, end, node.start_ns
        return track
