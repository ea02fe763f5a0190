"""Lets ExecuTorch plan a method, and then moves its tensors to where they take less room.

So ExecuTorch decides what gets a place and in which arena, and its plan is there to fall back on.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from executorch.exir import memory
from executorch.exir.passes import MemoryPlanningPass
from torch import fx

from mempool._planning.models.ordering import find_order
from mempool._planning.models.sharing import Buffer, Sharing, buffers_of
from mempool._planning.planner import plan
from mempool._planning.runtimes.concatenation import Block, blocks_of, lifetime_of
from mempool._planning.runtimes.executorch_graph import Method


class _Arena(NamedTuple):
    size: int
    offsets: dict[str, int]


class PlanningPass(MemoryPlanningPass):  # type: ignore[misc]
    def __init__(
        self, reorder: bool, in_place: Collection[str], time_limit: float, **options: Any
    ) -> None:
        super().__init__(**options)
        self._reorder = reorder
        self._in_place = in_place
        self._seconds = time_limit / 3 if reorder else time_limit  # for each search
        self._padding = 0  # at an arena's end, since XNNPACK reads past its operands
        self.memory_planning_algo: Any
        self._algorithm = self.memory_planning_algo
        self.memory_planning_algo = self._plan_and_note_padding

    def _plan_and_note_padding(
        self, alignment: int, specs: Any, module: Any, signature: Any, extra_padding: int
    ) -> Any:
        self._padding = max(self._padding, extra_padding)
        return self._algorithm(alignment, specs, module, signature, extra_padding)

    def run(self, graph_module: fx.GraphModule, graph_signature: Any = None) -> Any:
        self._padding = 0
        result = super().run(graph_module, graph_signature)
        # Without a signature, any input may be state.
        inputs = graph_signature.user_inputs if graph_signature else ()
        method = Method(graph_module, inputs, self._in_place)
        sizes = graph_module.meta["non_const_buffer_sizes"]

        packed = self._pack(method, range(len(method.graph.nodes)))
        arenas = {number: each for number, each in packed.items() if each.size <= sizes[number]}
        if self._reorder:
            order, _ = find_order(method.graph, Sharing.IN_PLACE, {}, self._seconds, 0, None)
            other = self._pack(method, order)
            # Arenas are different memories, so none may pay for another's gain.
            gains = [min(sizes[n], packed[n].size) - each.size for n, each in other.items()]
            if any(gains) and min(gains) >= 0:
                arenas = other
                _put_in_order(graph_module, [method.steps[i] for i in order if i in method.steps])

        for number, arena in arenas.items():
            sizes[number] = arena.size
        for spec, name in method.names.items():
            spec.mem_obj_id = None
            if spec.mem_id in arenas:
                spec.mem_offset = arenas[spec.mem_id].offsets[name]
        for spec in method.borrowed:
            spec.mem_id = spec.mem_offset = spec.mem_obj_id = None
        return result

    def _pack(self, method: Method, order: Sequence[int]) -> dict[int, _Arena]:
        groups: dict[int, list[Buffer]] = defaultdict(list)
        for buffer in buffers_of(method.graph, order, Sharing.IN_PLACE):
            groups[method.arenas[buffer.values[0]]].append(buffer)
        arenas = {}
        for number, buffers in groups.items():
            apart, joined = blocks_of(buffers, {}), blocks_of(buffers, method.parts)
            # Parts that must lie side by side can also be harder to pack.
            choices = [apart, joined] if len(joined) < len(apart) else [apart]
            seconds = self._seconds / len(groups) / len(choices)
            packed = [self._pack_blocks(blocks, seconds) for blocks in choices]
            arenas[number] = min(packed, key=lambda arena: arena.size)
        return arenas

    def _pack_blocks(self, blocks: list[Block], seconds: float) -> _Arena:
        # On one thread, a build can be repeated.
        found = plan(
            map(lifetime_of, blocks), time_limit=seconds, alignment=self.alignment, threads=1
        )
        offsets = {
            name: offset + distance
            for block, offset in zip(blocks, found.offsets, strict=True)
            for buffer, distance in block
            for name in buffer.values
        }
        return _Arena(found.size + self._padding, offsets)


def _put_in_order(module: fx.GraphModule, nodes: list[fx.Node]) -> None:
    *steps, output = nodes
    moved = set()
    for node in steps:
        made = [each for each in node.all_input_nodes if each.target is memory.alloc]
        for each in (*made, node):
            if each not in moved:
                moved.add(each)
                output.prepend(each)
    module.graph.lint()
    module.recompile()
