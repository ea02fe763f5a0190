"""Which of a graph's values share a buffer, and when each buffer is live."""

import enum
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from mempool._planning.models.graph import Graph, Model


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


def operators_named(names: Iterable[str], known: Iterable[str], kind: str) -> set[str]:
    """Those of `known` that the user means, whatever the letter case and outer underscores."""
    spellings = defaultdict(list)
    for operator in sorted(known):
        spellings[operator.lower().strip("_")].append(operator)
    meant = set()
    for name in [names] if isinstance(names, str) else names:
        key = str(name).lower().strip("_ ")
        if not key or key not in spellings:
            nearest = get_close_matches(key, spellings, 1)
            guess = "".join(f"; the nearest is {spellings[each][0]!r}" for each in nearest)
            raise ValueError(f"{name!r} is not {kind}{guess}")
        meant.update(spellings[key])
    return meant


def allow_in_place(model: Model, added: Sequence[str], removed: Sequence[str]) -> None:
    """Let the nodes that are known to work in place overwrite an operand, and those named."""
    nodes = list(model.graph.all_nodes())
    known = {*model.operators(), *(node.operator for node in nodes)} if added or removed else ()
    kind = "an operator of this model or its format"
    allowed, refused = operators_named(added, known, kind), operators_named(removed, known, kind)
    for node in nodes:
        if node.operator in refused:
            continue
        if node.works_in_place:
            node.overwritable = node.alike
        elif node.operator in allowed:
            node.overwritable = [name for name in node.alike if name == node.reads[0]]


def view_owners(graph: Graph, sharing: Sharing) -> dict[str, str]:
    """Map each value to the one whose bytes it shows, which is often itself."""
    owners = {name: name for name in graph.values}
    for node in graph.nodes:
        if node.updates is not None:
            owners[node.writes[0]] = owners[node.updates]
        elif node.view_of is not None and sharing >= Sharing.VIEWS:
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
    if sharing is Sharing.IN_PLACE:
        _join_in_place(graph, order, owners, buffers)
    return [buffer for owner, buffer in buffers.items() if owner not in graph.state]


def _join_in_place(
    graph: Graph, order: Sequence[int], owners: dict[str, str], buffers: dict[str, Buffer]
) -> None:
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


def _join(buffers: dict[str, Buffer], owner: str, part: Buffer) -> None:
    whole = buffers.setdefault(owner, part)
    if whole is not part:
        whole.values += part.values
        whole.upper = max(whole.upper, part.upper)
        whole.size = max(whole.size, part.size)
        whole.alignment = math.lcm(whole.alignment, part.alignment)
