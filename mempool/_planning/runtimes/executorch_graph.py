"""Reads a method, once ExecuTorch has planned it, as a `Graph` of the tensors that got a place.

A value is a place in an arena, and several specs may stand for it. The bodies of branches and
loops are written out in line, as the runtime's instructions are.
"""

import operator
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import torch
from executorch.exir import memory
from executorch.exir.delegate import executorch_call_delegate
from executorch.exir.memory_planning import get_node_tensor_specs
from executorch.exir.tensor import TensorSpec
from torch import fx

from mempool._planning.models.graph import Graph, Node, Value
from mempool._planning.runtimes.concatenation import Part
from mempool._planning.runtimes.executorch_kernels import (
    may_replace,
    operator_name,
    starts_in_result,
)

_COND = torch.ops.higher_order.cond
_MAP = torch.ops.higher_order.map_impl
_SCAN = torch.ops.higher_order.scan


class Method:
    def __init__(
        self, module: fx.GraphModule, user_inputs: Collection[object], in_place: Collection[str]
    ) -> None:
        self.graph = Graph(tail=1)
        self.names: dict[TensorSpec, str] = {}  # of the value that each placed spec stands for
        self.arenas: dict[str, int] = {}  # each value's memory id
        self.borrowed: list[TensorSpec] = []  # placed, though the runtime binds them to others
        self.steps: dict[int, fx.Node] = {}  # the main graph's nodes, by their index in `graph`
        self.parts: dict[str, list[Part]] = {}  # of the concatenations that can hold them
        self._in_place = in_place
        self._held: dict[fx.Node, list[str]] = {}  # the values that a node's results may lie in
        self._results: dict[fx.Node, list[list[str]]] = {}  # of control flow, one by one
        self._aliased: dict[fx.Node, list[str]] = defaultdict(list)  # those that it wrote to
        self._indices: dict[fx.Node, int] = {}
        self._written: set[str] = set()
        self._barrier = 0
        self._last_turn: list[int] = []

        nodes = list(module.graph.nodes)
        self._positions = {node: position for position, node in enumerate(nodes)}
        for node in module.graph.find_nodes(op="placeholder"):
            self._held[node] = self._values(get_node_tensor_specs(node))
            self.graph.inputs += self._held[node]
            if node.name not in user_inputs:  # State lasts from one call to the next.
                self.graph.outputs += self._held[node]
        self._written.update(self.graph.inputs)
        self._step([], [], is_barrier=True)
        self.graph.head = 1
        for node in nodes:
            if node.op != "placeholder" and node.target is not memory.alloc:
                self._read(node, is_inner=False)
                self.steps[self._indices[node]] = node
        self.graph.outputs += self.graph.nodes[-1].reads

    def _values(self, specs: Iterable[TensorSpec]) -> list[str]:
        names = []
        for spec in specs:
            if spec.mem_offset is None:
                continue
            shared = self.names.get(spec.inplace_base, str(len(self.names)))
            name = self.names.setdefault(spec, shared)
            size = self.graph.values[name].size if name in self.arenas else 0
            self.graph.values[name] = Value(max(size, spec.allocated_memory), spec.alignment)
            self.arenas[name] = spec.mem_id
            names.append(name)
        return names

    def _step(self, reads: list[str], writes: list[str], is_barrier: bool) -> Node:
        """Nothing is moved past a barrier. To write a value again only prolongs its life."""
        index = len(self.graph.nodes)
        fresh = [name for name in dict.fromkeys(writes) if name not in self._written]
        reads = [*reads, *(name for name in writes if name in self._written)]
        self._written.update(fresh)
        step = Node(range(self._barrier, index) if is_barrier else [self._barrier], reads, fresh)
        self.graph.nodes.append(step)
        if is_barrier:
            self._barrier = index
        return step

    def _read(self, node: fx.Node, is_inner: bool) -> None:
        operands = [each for each in node.all_input_nodes if each in self._held]
        reads = [name for each in operands for name in self._held[each]]
        if node.target in (_COND, _MAP, _SCAN):
            self._read_control_flow(node, reads)
        elif node.target is operator.getitem and node.args[0] in self._results:
            self._held[node] = self._results[operands[0]][operator.index(node.args[1])]
            self._step(self._held[node], [], is_barrier=True)
        else:
            self._read_operator(node, operands, reads, is_inner)
        self._indices[node] = len(self.graph.nodes) - 1

    def _read_operator(
        self, node: fx.Node, operands: list[fx.Node], reads: list[str], is_inner: bool
    ) -> None:
        replaceable = self._replaceable(node, operands)
        specs = get_node_tensor_specs(node)
        states = [each for each in operands if self._is_updated(each, node, replaceable)]
        if states:
            self.names[specs[0]] = self._held[states[0]][0]
        # A kernel that returns nothing still writes to the tensors that were made for it.
        made = [each for each in node.all_input_nodes if each not in self._held]
        for each in made:
            specs = [*specs, *get_node_tensor_specs(each)]
            self._held[each] = self._values(get_node_tensor_specs(each))
            self._indices[each] = len(self.graph.nodes)
        mutated = [each for each in _written_to(node) if each not in made]
        writes: list[str] = []
        if node.target is memory.view:
            self._held[node] = self._held[operands[0]]
        elif node.op != "output":
            writes = self._values(specs)
            aliased = [name for each in mutated for name in self._held[each]]
            if node.target is operator.getitem:
                aliased = self._aliased[operands[0]]
            self._aliased[node] = aliased
            self._held[node] = list(dict.fromkeys([*writes, *aliased]))
        if node.target is operator.getitem:
            reads = []  # The other items need not live until this one is picked.
        has_effect = bool(mutated or states) or _has_hidden_effect(node)
        step = self._step(reads, writes, is_barrier=is_inner or has_effect)
        earlier = [self._indices[each] for each in operands if each in self._indices]
        # A delegate may keep state, and a seeded run should draw the same numbers.
        is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
        if node.target is executorch_call_delegate or is_random:
            earlier += self._last_turn
            self._last_turn = [len(self.graph.nodes) - 1]
        step.follows = {*step.follows, *earlier}
        if step.writes and step.writes[0] == self.names.get(specs[0]):
            arena = self.arenas[step.writes[0]]
            step.overwritable = [name for name in replaceable if self.arenas[name] == arena]
            if operator_name(node) == "cat" and "cat" in self._in_place:
                self.parts[step.writes[0]] = self._parts(node, step)

    def _parts(self, node: fx.Node, step: Node) -> list[Part]:
        starts = starts_in_result(node)
        uses = Counter(name for operand, _ in starts for name in self._held[operand])
        parts = []
        for operand, start in starts:
            (spec,) = get_node_tensor_specs(operand)
            name = self.names.get(spec, "")
            is_alone = self._held[operand] == [name] and uses[name] == 1
            is_near = self.arenas.get(name) == self.arenas[step.writes[0]]
            if is_alone and is_near and spec.allocated_memory and start % spec.alignment == 0:
                parts.append(Part(name, start, spec.allocated_memory))
        return parts

    def _replaceable(self, node: fx.Node, operands: list[fx.Node]) -> list[str]:
        """The values that the kernel can write over, through every operand that lies in them."""
        if operator_name(node) not in self._in_place:
            return []
        allowed: list[fx.Node] = []
        refused: list[fx.Node] = []
        for place, argument in enumerate(node.args):
            fits = isinstance(argument, fx.Node) and may_replace(node, place)
            fx.node.map_arg(argument, allowed.append if fits else refused.append)
        refused += [each for each in operands if each not in allowed]
        unsafe = {name for each in refused for name in self._held[each]}
        return [name for each in allowed for name in self._held[each] if name not in unsafe]

    def _is_updated(self, state: fx.Node, node: fx.Node, replaceable: list[str]) -> bool:
        """Whether the node's result is copied back over this input, which nothing else needs."""
        if state.op != "placeholder" or state not in self._positions:
            return False
        places = [self.arenas[name] for name in self._held[state] if name in replaceable]
        if not places or places != [get_node_tensor_specs(node)[0].mem_id]:
            return False
        # A view, or what a branch returns, may be the state under another name.
        aliases = [each for each, held in self._held.items() if self._held[state][0] in held]
        later = [
            user
            for alias in aliases
            for user in alias.users
            if self._positions.get(user, 0) > self._positions[node]
        ]
        return [(user.target, user.args[:2]) for user in later] == [
            (torch.ops.aten.copy_.default, (state, node))
        ]

    def _read_control_flow(self, node: fx.Node, reads: list[str]) -> None:
        arguments: Any = node.args
        specs = get_node_tensor_specs(node)
        results = [self._values([spec]) for spec in specs]
        own = [name for names in results for name in names]
        if node.target is _COND:
            self._step(reads, [], is_barrier=True)
            bound = [self._held.get(each, []) for each in arguments[3]]
            for branch in arguments[1:3]:
                # The runtime points a result at what the branch returns, and copies nothing.
                returned = self._read_body(branch, bound, specs)
                results = [[*old, *new] for old, new in zip(results, returned, strict=True)]
        else:
            self._step(reads, own, is_barrier=True)
            carried = results[: len(arguments[1])] if node.target is _SCAN else []
            slices = [None] * len(arguments[-2])
            shared = [self._held.get(each, []) for each in arguments[-1]]
            self._read_body(arguments[0], [*carried, *slices, *shared], [])
        self._results[node] = [list(dict.fromkeys(names)) for names in results]
        self._held[node] = [name for names in results for name in names]
        self._step(reads, own, is_barrier=True)

    def _read_body(
        self, attribute: fx.Node, bound: list[Any], results: list[TensorSpec]
    ) -> list[list[str]]:
        """`bound` has the values behind each input, or None for a slice that is copied in."""
        body = getattr(attribute.graph.owning_module, str(attribute.target)).graph
        slices = []
        for node, held in zip(body.find_nodes(op="placeholder"), bound, strict=True):
            specs = get_node_tensor_specs(node)
            self._held[node] = self._values(specs) if held is None else held
            if held is None:
                slices += self._held[node]
            else:
                self.borrowed += specs
        self._step([], slices, is_barrier=True)

        returned = body.output_node().args[0]
        for node, result in zip(returned, results, strict=False):
            # So the result's own place, which views of it use, holds what either branch made.
            for spec in get_node_tensor_specs(node):
                is_own = node.op != "placeholder" and spec.inplace_base is None
                if is_own and result in self.names and spec.mem_id == result.mem_id:
                    self.names.setdefault(spec, self.names[result])
        for node in body.nodes:
            if node.op != "placeholder" and node.target is not memory.alloc:
                self._read(node, is_inner=True)
        return [self._held[node] for node in returned]


def _written_to(node: fx.Node) -> list[fx.Node]:
    schema = getattr(node.target, "_schema", None)
    written: list[fx.Node] = []
    for place, parameter in enumerate(schema.arguments if schema else ()):
        if parameter.is_write:
            value = node.args[place] if place < len(node.args) else node.kwargs.get(parameter.name)
            fx.node.map_arg(value, written.append)
    return written


def _has_hidden_effect(node: fx.Node) -> bool:
    """Whether its place in the order may matter for more than its operands and results."""
    if node.op == "output" or node.target is memory.free:
        return True
    is_foreign = hasattr(node.target, "_schema") and not operator_name(node)
    return is_foreign or any(spec.inplace_base for spec in get_node_tensor_specs(node))
