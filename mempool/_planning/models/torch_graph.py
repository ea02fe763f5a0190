"""Reads a `torch.export` program as a `Graph`.

As in ONNX, each value lies densely in row-major order, whatever strides PyTorch would give it.
"""

import copy
import math
import operator
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from mempool._planning.models.graph import GivenSizes, Graph, Model, Node, Value, check_dims
from mempool._planning.models.torch_operators import (
    aten_name,
    has_effect,
    is_elementwise,
    keeps_bytes,
    mutation_order,
)


def read_program(program: ExportedProgram, dims: Mapping[str, int], given: GivenSizes) -> Model:
    if mutation_order(program.graph) is None:
        warnings.warn(
            "the program writes to an input, a buffer or a view that is read later, so the plan's "
            "names and order are those of program.run_decompositions({}), which does not",
            stacklevel=5,
        )
        program = program.run_decompositions({})
    signature = program.graph_signature
    updated = {s.target for s in signature.output_specs if s.kind == OutputKind.BUFFER_MUTATION}
    inputs = {spec.arg.name for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT}
    state = {spec.arg.name for spec in signature.input_specs if spec.target in updated}
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    weights = {node for node in placeholders if node.name not in inputs | state}
    planned = [node for node in placeholders if node.name in inputs]
    lengths = _lengths(program, planned, dims)
    graph = _Reader(program.graph_module, lengths, given, "").read(planned, weights)
    return Model(graph, partial(_reordered, program))


def _reordered(program: ExportedProgram, order: Sequence[int]) -> ExportedProgram:
    # A deep copy of the program would copy its weights too.
    result = copy.copy(program)
    graph = copy.deepcopy(program.graph)
    nodes = list(graph.nodes)
    for node, original in zip(nodes, program.graph.nodes, strict=True):
        node.name = original.name  # The copy renames those that hide a built-in, such as `input`.
    for index in order[:-1]:
        nodes[-1].prepend(nodes[index])
    result._graph_module = fx.GraphModule(program.graph_module, graph)
    result._graph_module.meta.update(program.graph_module.meta)
    return result


def _lengths(
    program: ExportedProgram, inputs: list[fx.Node], dims: Mapping[str, int]
) -> dict[Any, int]:
    """The value of each symbol. One is called by its own name, its `Dim`'s, or INPUT:AXIS."""
    meanings = {str(symbol): symbol for symbol in program.range_constraints if symbol.is_Symbol}
    axes = {}
    for node in inputs:
        example = node.meta.get("val")
        for axis, length in enumerate(getattr(example, "shape", [example])):
            if isinstance(length, torch.SymInt) and length.node.expr.free_symbols:
                axes[f"{node.name}:{axis}"] = length.node.expr
                shapes = length.node.shape_env
                for source in shapes.var_to_sources.get(length.node.expr, ()):
                    label = source.name() if callable(source.name) else source.name
                    if label in shapes.source_name_to_debug_name:
                        meanings[shapes.source_name_to_debug_name[label]] = length.node.expr
    meanings |= axes
    check_dims(dims, meanings, ())

    lengths: dict[Any, int] = {}
    for name, length in dims.items():
        # PyTorch allows only lengths of the form a * symbol + b.
        expression = meanings[name]
        (symbol,) = expression.free_symbols
        start = int(expression.subs(symbol, 0))
        value, remainder = divmod(length - start, int(expression.subs(symbol, 1)) - start)
        limits = program.range_constraints.get(symbol)
        # It assumes that a length is at least 2, but runs with 0 and 1 all the same.
        if limits is not None and (value > limits.upper or limits.lower > max(value, 2)):
            raise ValueError(f"{name}={length} is outside the exported range of {symbol}, {limits}")
        if remainder or value < 0 or lengths.setdefault(symbol, value) != value:
            raise ValueError(
                f"{name}={length} does not fit: the program needs it to be {expression}"
            )
    missing = {symbol: name for name in reversed(axes) for symbol in axes[name].free_symbols}
    check_dims((), (), (name for symbol, name in missing.items() if symbol not in lengths))
    return lengths


@dataclass
class _Reader:
    module: fx.GraphModule
    lengths: Mapping[Any, int]
    given: GivenSizes
    path: str  # empty for the main graph

    def read(self, inputs: list[fx.Node], weights: set[fx.Node]) -> Graph:
        nodes = list(self.module.graph.nodes)
        indices = {node: index for index, node in enumerate(nodes)}
        after = mutation_order(self.module.graph) or {}
        self.graph = Graph(head=sum(node.op == "placeholder" for node in nodes), tail=1)
        self.weights = weights
        self.names: dict[fx.Node, list[str]] = {}  # of the planned values that a node stands for
        self.items: dict[fx.Node, dict[object, str]] = {}
        self.bounds: dict[Any, Any] = {}  # on terms of symbols that depend on data
        self.shapes: dict[str, tuple[Any, ...]] = {}
        for node in inputs:
            self.names[node] = self._add(node.name, node.meta.get("val"), "an input")
            self.graph.inputs += self.names[node]

        last_effect: list[fx.Node] = []
        for node in nodes:
            operands = node.all_input_nodes
            earlier = [*operands, *after.get(node, ())]
            if effect := has_effect(node):
                earlier, last_effect = earlier + last_effect, [node]
            planned = Node({indices[each] for each in earlier})
            self.graph.nodes.append(planned)
            planned.reads = [name for each in operands for name in self.names.get(each, ())]
            if node.op == "output":
                self.graph.outputs += planned.reads
            elif node.op == "placeholder":
                continue
            elif not effect and node not in after and weights.issuperset(operands):
                weights.add(node)
            elif node.target is operator.getitem:
                self._pick(node, planned)
            else:
                self._compute(node, planned)
                if node in after:  # A clone is not its original if either is written to.
                    planned.view_of = None
        return self.graph

    def _pick(self, node: fx.Node, planned: Node) -> None:
        """An item of a tuple was written by the node that made the tuple."""
        whole, place = node.args
        if isinstance(place, int) and place < 0:
            place += len(node.all_input_nodes[0].meta["val"])
        name = self.path + self._item_name(whole, place)
        self.names[node] = planned.reads = [name] if name in self.graph.values else []

    def _item_name(self, node: Any, place: object) -> str:
        if node not in self.items:
            picks = (user for user in reversed(node.users) if user.target is operator.getitem)
            self.items[node] = {pick.args[1]: pick.name for pick in picks}
        return self.items[node].get(place, f"{node.name}[{place}]")

    def _compute(self, node: fx.Node, planned: Node) -> None:
        if "val" not in node.meta and node.users:
            raise ValueError(f"the program does not record what {node.name!r} returns")
        result = node.meta.get("val")
        is_open = any(None in self.shapes[name] for name in planned.reads)
        cause = None if is_open else f"made by {node.target}"
        results = {node.name: result}
        if isinstance(result, tuple | list):
            results = {self._item_name(node, place): item for place, item in enumerate(result)}
        self.names[node] = planned.writes = [
            full for name, item in results.items() for full in self._add(name, item, cause)
        ]
        planned.bodies = list(self._bodies(node))
        first = node.args[0] if node.args else None
        if not planned.writes:
            return
        shape = self.shapes[planned.writes[0]]
        source = self.names.get(first, []) if isinstance(first, fx.Node) else []
        if len(source) == 1 and keeps_bytes(node, self.shapes[source[0]], shape):
            planned.view_of = source[0]
        elif None not in shape and not any(
            self.graph.values[name].size for name in planned.writes[1:]
        ):
            alike = (math.prod(shape), self.graph.values[planned.writes[0]].alignment)
            planned.operator, planned.is_elementwise = aten_name(node), is_elementwise(node)
            planned.alike = [
                name
                for name in planned.reads
                if None not in self.shapes[name]
                and (math.prod(self.shapes[name]), self.graph.values[name].alignment) == alike
            ]

    def _bodies(self, node: fx.Node) -> Iterator[Graph]:
        """A body uses its last operands where they lie. A loop copies in those before them."""
        for attribute in (each for each in node.all_input_nodes if each.op == "get_attr"):
            module = operator.attrgetter(str(attribute.target))(self.module)
            if not isinstance(module, fx.GraphModule):
                continue
            inputs = [each for each in module.graph.nodes if each.op == "placeholder"]
            last = node.args[-1]
            shared = (
                last
                if isinstance(last, tuple | list)
                else node.args[len(node.args) - len(inputs) :]
            )
            copied = max(len(inputs) - len(shared), 0)
            pairs = zip(inputs[copied:], shared, strict=False)
            weights = {
                inner
                for inner, outer in pairs
                if isinstance(outer, fx.Node) and outer in self.weights
            }
            path = f"{self.path}{node.name}/"
            reader = _Reader(module, self.lengths, self.given, f"{path}{attribute.target}/")
            body = reader.read(inputs[:copied], weights)
            body.name = f"{path}bodies"
            yield body

    def _add(self, name: str, example: object, cause: str | None) -> list[str]:
        """Return the value's name in the plan, if it is a tensor."""
        if not isinstance(example, torch.Tensor):
            return []
        name = self.path + name
        lengths = list(map(self._expression, example.shape))
        shape = self.shapes[name] = tuple(n if isinstance(n, int) else None for n in lengths)
        is_exact = None not in shape and example.layout == torch.strided
        count: Any = math.prod(lengths)
        most = count if is_exact else self._most_elements(count)
        inferred = None if most is None else most * example.element_size()
        size = self.given.size_of(name, inferred, is_exact)
        if size and None in shape and example.layout == torch.strided and count != 0:
            factor, term = count.as_coeff_Mul()
            self.bounds.setdefault(term, size // example.element_size() / factor)
        if size is None:
            self.given.lacks(name, cause and f"{cause}: its shape is {tuple(example.shape)}")
        self.graph.values[name] = Value(size or 0, example.element_size())
        return [name]

    def _most_elements(self, count: Any) -> int | None:
        """A bound on one value also bounds those whose count is a fixed multiple of its own."""
        factor, term = (0, None) if isinstance(count, int) else count.as_coeff_Mul()
        return int(factor * self.bounds[term]) if term in self.bounds else None

    def _expression(self, length: int | torch.SymInt) -> Any:
        if isinstance(length, int):
            return length
        value = length.node.expr.subs(self.lengths)
        return value if value.free_symbols else max(int(value), 0)
