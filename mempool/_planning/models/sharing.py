"""Which of a graph's values share a buffer, and when each buffer is live."""

import enum
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from mempool._planning.models.graph import Graph


class Sharing(enum.IntEnum):
    NONE, VIEWS, IN_PLACE = range(3)

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")


@dataclass(slots=True)
class Buffer:
    values: list[str]  # in the order of their birth
    lower: int
    upper: int
    size: int
    alignment: int


def allow_in_place(graph: Graph, operators: Iterable[str]) -> None:
    """Let elementwise nodes, and those of the named operators, overwrite an operand."""
    named = {name.lower().strip("_") for name in operators}
    for node in graph.all_nodes():
        if node.is_elementwise:
            node.overwritable = node.alike
        elif node.operator.lower().strip("_") in named:
            node.overwritable = [name for name in node.alike if name == node.reads[0]]


def view_owners(graph: Graph, sharing: Sharing) -> dict[str, str]:
    """Map each value to the one whose bytes it shows, which is often itself."""
    owners = {name: name for name in graph.values}
    if sharing >= Sharing.VIEWS:
        for node in graph.nodes:
            if node.view_of is not None:
                owners[node.writes[0]] = owners[node.view_of]
    return owners


def lifetimes_of(graph: Graph, order: Sequence[int]) -> dict[str, tuple[int, int]]:
    """Time is the step in the order. A node's operands and results are live together."""
    lower = dict.fromkeys(graph.inputs, 0)
    upper = dict.fromkeys(graph.inputs, 1)
    for step, index in enumerate(order):
        node = graph.nodes[index]
        for name in node.writes:
            lower[name] = step
        for name in (*node.reads, *node.writes):
            upper[name] = step + 1
    upper.update(dict.fromkeys(graph.outputs, max(len(order), 1)))
    return {name: (step, upper[name]) for name, step in lower.items()}


def buffers_of(graph: Graph, order: Sequence[int], sharing: Sharing) -> list[Buffer]:
    owners = view_owners(graph, sharing)
    buffers: dict[str, Buffer] = {}
    for name, (lower, upper) in lifetimes_of(graph, order).items():
        _join(buffers, owners[name], Buffer([name], lower, upper, *graph.values[name]))
    if sharing < Sharing.IN_PLACE:
        return list(buffers.values())

    kept = {owners[name] for name in graph.outputs}
    hosts: dict[str, str] = {}
    for step, index in enumerate(order):
        node = graph.nodes[index]
        for operand in (owners[name] for name in node.overwritable):
            host, result = hosts.get(operand, operand), node.writes[0]
            # A buffer's lifetime covers its views, so none of them is read after this step.
            is_dying = buffers[host].upper == step + 1 and operand not in kept
            if is_dying and buffers[host].size == buffers[result].size:
                hosts[result] = host
                _join(buffers, host, buffers.pop(result))
                break
    return list(buffers.values())


def _join(buffers: dict[str, Buffer], owner: str, part: Buffer) -> None:
    whole = buffers.setdefault(owner, part)
    if whole is not part:
        whole.values += part.values
        whole.upper = max(whole.upper, part.upper)
        whole.size = max(whole.size, part.size)
        whole.alignment = math.lcm(whole.alignment, part.alignment)
