"""Gathers the calls of a span, so that a loop's thousand steps are one row of a report."""

from dataclasses import dataclass, field

from mempool._tracing.records import GraphNode, NodeKind

SHOWN_ANCESTORS = 3


@dataclass
class SpanGroup:
    """The spans with one name under one group. Peaks are the highest, and the rest sums."""

    path: str
    calls: int = 0
    total_ns: int = 0
    self_ns: int = 0
    allocated_bytes: int = 0
    peak_bytes: int = 0
    residual_bytes: int = 0
    busy_ns: dict[str, int] = field(default_factory=dict)  # by clock

    def add(self, node: GraphNode) -> None:
        self.calls += 1
        self.total_ns += node.host_total_time_ns or 0
        self.self_ns += node.host_self_time_ns or 0
        self.allocated_bytes += node.allocated_bytes or 0
        self.peak_bytes = max(self.peak_bytes, node.peak_live_bytes or 0)
        self.residual_bytes += node.residual_bytes or 0
        for timing in node.device_timings:
            self.busy_ns[timing.clock_id] = self.busy_ns.get(timing.clock_id, 0) + timing.busy_ns


def group_spans(nodes: tuple[GraphNode, ...]) -> list[SpanGroup]:
    numbers: dict[tuple[int, str], int] = {}
    number_of: dict[int | None, int] = {}
    groups: list[SpanGroup] = []
    for node in nodes[1:]:
        if node.kind is NodeKind.TENSOR:
            continue
        key = number_of.get(node.parent_id, -1), node.name
        number = number_of[node.id] = numbers.setdefault(key, len(numbers))
        if number == len(groups):
            groups.append(SpanGroup(path_of(nodes, node)))
        groups[number].add(node)
    return groups


def path_of(nodes: tuple[GraphNode, ...], node: GraphNode) -> str:
    """Return a node's name after those of its nearest ancestors, the root excepted."""
    names = [node.name]
    while node.parent_id and len(names) <= SHOWN_ANCESTORS:
        node = nodes[node.parent_id]
        names.append(node.name)
    return " > ".join(reversed([*names, "..."] if node.parent_id else names))
