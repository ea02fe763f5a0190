"""States a graph to the C search for the order of its nodes."""

from collections.abc import Callable, Mapping

import numpy as np

from mempool import _planner
from mempool._planning.models.graph import Graph
from mempool._planning.models.sharing import Sharing, view_owners


def find_order(
    graph: Graph,
    sharing: Sharing,
    body_bytes: Mapping[int, int],
    time_limit: float,
    seed: int,
    progress: Callable[[int, int], object] | None,
) -> tuple[list[int], bool]:
    """Return the order with the lowest peak found, and whether it is proved that none is lower."""
    # Nodes that only make weights stay out of the search, which would run them all first.
    numbers: dict[int, int] = {}
    for index in range(graph.head, len(graph.nodes) - graph.tail):
        node = graph.nodes[index]
        if node.reads or node.writes or node.bodies or any(i in numbers for i in node.follows):
            numbers[index] = len(numbers)

    owners = view_owners(graph, sharing)
    sizes: dict[str, int] = {}
    for name, owner in owners.items():
        size = 0 if owner in graph.state else graph.values[name].size
        sizes[owner] = max(sizes.get(owner, 0), size)
    buffers = {owner: number for number, owner in enumerate(sizes)}
    all_sizes = list(sizes.values())

    edges = [(len(numbers), _planner.READS, buffers[owners[name]]) for name in graph.outputs]
    for index, number in numbers.items():
        node = graph.nodes[index]
        edges += [(number, _planner.FOLLOWS, numbers[i]) for i in node.follows if i in numbers]
        edges += [(number, _planner.READS, buffers[owners[name]]) for name in node.reads]
        edges += [(number, _planner.WRITES, buffers[name]) for name in node.writes if name in sizes]
        for name in node.overwritable if sharing is Sharing.IN_PLACE else ():
            if sizes[owners[name]] == sizes[node.writes[0]]:
                edges.append((number, _planner.OVERWRITES, buffers[owners[name]]))
        if index in body_bytes:
            edges.append((number, _planner.WRITES, len(all_sizes)))
            all_sizes.append(body_bytes[index])
    if 0 not in numbers:  # Inputs that nothing reads are gone before the search's first step.
        used = {target for _, relation, target in edges if relation != _planner.FOLLOWS}
        all_sizes = [size * (number in used) for number, size in enumerate(all_sizes)]

    found, proved = _planner.order(
        len(numbers),
        np.array(all_sizes, np.int64),
        np.array(list(dict.fromkeys(edges)), np.int64).reshape(-1, 3),
        time_limit,
        seed % 2**64,
        progress,
    )
    searched = list(numbers)
    start = [*range(graph.head), *([0] if graph.nodes and 0 not in numbers else [])]
    return _completed(graph, [*start, *(searched[number] for number in found)]), proved


def _completed(graph: Graph, wanted: list[int]) -> list[int]:
    """Put each remaining node just before its first use."""
    order: dict[int, None] = {}
    pending = [*wanted, *range(len(graph.nodes))][::-1]
    while pending:
        waiting = [index for index in graph.nodes[pending[-1]].follows if index not in order]
        if waiting:
            pending += sorted(waiting, reverse=True)
        else:
            order[pending.pop()] = None
    return list(order)
