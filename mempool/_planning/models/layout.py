"""Places the values of a graph, and of the bodies inside it, for one order of its nodes."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mempool._planner import NONE
from mempool._planning.csv_file import Columns
from mempool._planning.lifetimes import LifetimeTable, check_count
from mempool._planning.models.graph import Graph
from mempool._planning.models.sharing import Buffer, Sharing, buffers_of, lifetimes_of
from mempool._planning.planner import Plan

Packer = Callable[[LifetimeTable], Plan]


class Place(NamedTuple):
    """A value, or the room for a node's bodies, in the steps of the main graph."""

    name: str
    lower: int
    upper: int
    size: int
    offset: int
    buffer: int


@dataclass(frozen=True)
class Layout:
    graph: Graph
    order: Sequence[int]
    buffers: list[Buffer]
    table: LifetimeTable  # of the buffers
    plan: Plan
    bodies: Mapping[int, list["Layout"]]  # by node; the last buffers are theirs, in this order

    def places(self) -> Iterator[Place]:
        lifetimes = lifetimes_of(self.graph, self.order)
        first_room = len(self.buffers) - len(self.bodies)
        bodies = dict(enumerate(self.bodies.values(), first_room))
        for number, (buffer, offset) in enumerate(
            zip(self.buffers, self.plan.offsets, strict=True)
        ):
            if number not in bodies:
                for name in buffer.values:
                    yield Place(
                        name, *lifetimes[name], self.graph.values[name].size, offset, number
                    )
                continue
            span = buffer.lower, buffer.upper
            yield Place(buffer.values[0], *span, buffer.size, offset, number)
            for inner in (place for body in bodies[number] for place in body.places()):
                yield Place(inner.name, *span, inner.size, offset + inner.offset, number)

    def columns(self) -> Columns:
        """A row for each place. All of a buffer goes to its first, so that the rows are a plan."""
        rows = []
        for place in self.places():
            buffer = self.buffers[place.buffer]
            if place.name == buffer.values[0]:
                rows.append((place.name, buffer.lower, buffer.upper, buffer.size, ""))
            else:
                rows.append((place.name, place.lower, place.upper, 0, buffer.values[0]))
        titles = ["id", "lower", "upper", "size"] + ["within"] * (len(rows) > len(self.buffers))
        return [(title, [row[column] for row in rows]) for column, title in enumerate(titles)]

    def peak(self) -> dict[str, int]:
        """The bytes that are live at the first of the fullest steps, by value, largest first."""
        changes = np.zeros(len(self.order) + 2, np.int64)
        np.add.at(changes, self.table.lower, self.table.size)
        np.subtract.at(changes, self.table.upper, self.table.size)
        step = int(changes.cumsum().argmax())
        lifetimes = lifetimes_of(self.graph, self.order)
        held = {}
        for buffer in self.buffers:
            if buffer.lower <= step < buffer.upper and buffer.size:
                spans = ((name, lifetimes.get(name, (step, step + 1))) for name in buffer.values)
                held[[name for name, (a, b) in spans if a <= step < b][-1]] = buffer.size
        return dict(sorted(held.items(), key=lambda item: -item[1]))


def lay_out_bodies(graph: Graph, sharing: Sharing, pack: Packer) -> dict[int, list[Layout]]:
    return {
        index: [
            lay_out(
                body, range(len(body.nodes)), sharing, lay_out_bodies(body, sharing, pack), pack
            )
            for body in node.bodies
        ]
        for index, node in enumerate(graph.nodes)
        if node.bodies
    }


def room_for(bodies: list[Layout]) -> int:
    return max(body.plan.size for body in bodies)


def lay_out(
    graph: Graph,
    order: Sequence[int],
    sharing: Sharing,
    bodies: Mapping[int, list[Layout]],
    pack: Packer,
) -> Layout:
    buffers = buffers_of(graph, order, sharing)
    steps = {index: step for step, index in enumerate(order) if index in bodies}
    for index, layouts in bodies.items():
        alignment = math.lcm(*(buffer.alignment for body in layouts for buffer in body.buffers))
        name = layouts[0].graph.name
        buffers.append(Buffer([name], steps[index], steps[index] + 1, room_for(layouts), alignment))
    check_count(len(buffers))
    rows = [(each.lower, each.upper, each.size, each.alignment, NONE, NONE) for each in buffers]
    lower, upper, size, alignments, offset, hint = np.array(rows, np.int64).reshape(-1, 6).T
    table = LifetimeTable(
        lower, upper, size, alignments, offset, hint, lambda row: repr(buffers[row].values[0])
    )
    return Layout(graph, order, buffers, table, pack(table), bodies)
