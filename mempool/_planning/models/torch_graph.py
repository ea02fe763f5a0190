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
from itertools import zip_longest
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from mempool._planning.models.graph import GivenSizes, Graph, Model, Node, Value, check_dims
from mempool._planning.models.torch_operators import (
    aten_name,
    has_effect,
    is_elementwise,
    keeps_bytes,
    mutation_order,
)
from mempool._planning.models.torch_updates import written_back

# Their first length is at most the count of their operands' elements.
_SELECTIONS = {"_unique2", "argwhere", "masked_select", "nonzero", "unique_consecutive"}


def read_program(program: ExportedProgram, dims: Mapping[str, int], given: GivenSizes) -> Model:
    if mutation_order(program.graph) is None:
        warnings.warn(
            "the program writes to an input, a buffer or a view that is read later, so the plan's "
            "names and order are those of program.run_decompositions({}), which does not",
            stacklevel=5,
        )
        program = program.run_decompositions({})
    signature = program.graph_signature
    inputs = {spec.arg.name for spec in signature.input_specs if spec.kind == InputKind.USER_INPUT}
    updates = written_back(program)
    placeholders = [node for node in program.graph.nodes if node.op == "placeholder"]
    planned = [node for node in placeholders if node.name in inputs or node in updates]
    lengths = _lengths(program, planned, dims)
    bounds = {
        symbol: int(limits.upper)
        for symbol, limits in program.range_constraints.items()
        if limits.upper.is_Integer and limits.upper < 2**62
    }
    reader = _Reader(program.graph_module, lengths, bounds, given, "")
    graph = reader.read(planned, {*placeholders} - {*planned})
    graph.state = {node.name for node in updates if node.name not in inputs}
    _write_back(graph, list(program.graph.nodes), updates)
    return Model(graph, partial(_reordered, program), _operators)


def _operators() -> list[str]:
    names = (name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
    return [name.removeprefix("aten::") for name in names if name.startswith("aten::")]


def _write_back(graph: Graph, nodes: list[fx.Node], updates: dict[fx.Node, list[fx.Node]]) -> None:
    """What is written keeps its place to the end, and its updates happen there."""
    indices = {node: index for index, node in enumerate(nodes)}
    for target, chain in updates.items():
        graph.outputs.append(target.name)
        # A view of an old value would see the new one, so it is a copy.
        for old in [target, *chain[:-1]]:
            for reader in old.users:
                graph.nodes[indices[reader]].view_of = None
        for old, new in zip([target, *chain], chain, strict=False):
            update = graph.nodes[indices[new]]
            update.updates, update.alike = old.name, ()
            update.follows = {*update.follows, *map(indices.__getitem__, old.users)}
            update.follows.remove(indices[new])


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
    bounds: dict[Any, Any]  # on terms of symbols that depend on data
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
        self.shapes: dict[str, tuple[Any, ...]] = {}
        for node in inputs:
            self.names[node] = self._add(node.name, node.meta.get("val"), "an input")
            self.graph.inputs += self.names[node]

        last_effect: list[fx.Node] = []
        for node in nodes:
            operands = node.all_input_nodes
            earlier = [*operands, *after.get(node, ())]
            effect = has_effect(node)
            if effect:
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
                self.graph.left_out_bytes += self._computed_bytes(node)
            elif node.target is operator.getitem:
                self._pick(node, planned)
            else:
                self._compute(node, planned)
                if node in after:  # A clone is not its original if either is written to.
                    planned.view_of = None
        return self.graph

    def _computed_bytes(self, node: fx.Node) -> int:
        """Of a node that reads only weights. An item or a view computes nothing."""
        result = node.meta.get("val")
        if node.op != "call_function" or node.target is operator.getitem:
            return 0
        first = node.all_input_nodes[0].meta.get("val") if node.all_input_nodes else None
        if isinstance(first, torch.Tensor) and isinstance(result, torch.Tensor):
            shapes = [list(map(self._expression, each.shape)) for each in (first, result)]
            if keeps_bytes(node, *shapes):
                return 0
        items = result if isinstance(result, tuple | list) else [result]
        tensors = [item for item in items if isinstance(item, torch.Tensor)]
        return sum((self._most_elements(each) or 0) * each.element_size() for each in tensors)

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
        cause = f"made by {node.target}"
        results = {node.name: result}
        if isinstance(result, tuple | list):
            results = {self._item_name(node, place): item for place, item in enumerate(result)}
        if aten_name(node) in _SELECTIONS:
            self._bound_selection(node, next(iter(results.values())))
        self.names[node] = planned.writes = [
            full for name, item in results.items() for full in self._add(name, item, cause)
        ]
        planned.bodies = list(self._bodies(node))
        self.graph.left_out_bytes += sum(body.left_out_bytes for body in planned.bodies)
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
            planned.operator, planned.works_in_place = aten_name(node), is_elementwise(node)
            planned.alike = [
                name
                for name in planned.reads
                if None not in self.shapes[name]
                and (math.prod(self.shapes[name]), self.graph.values[name].alignment) == alike
            ]

    def _bound_selection(self, node: fx.Node, result: Any) -> None:
        # A mask and what it picks from are broadcast together.
        shapes = [each.meta["val"].shape for each in node.all_input_nodes]
        axes = zip_longest(*(map(self._expression, shape[::-1]) for shape in shapes), fillvalue=1)
        most = self._bound(math.prod(next((n for n in axis if n != 1), 1) for axis in axes))
        for length in map(self._expression, result.shape[:1]):
            if most is not None and not isinstance(length, int):
                self.bounds[length] = min(most, self.bounds.get(length, most))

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
            inner_path = f"{path}{attribute.target}/"
            reader = _Reader(module, self.lengths, dict(self.bounds), self.given, inner_path)
            body = reader.read(inputs[:copied], weights)
            body.name = f"{path}bodies"
            yield body

    def _add(self, name: str, example: object, cause: str) -> list[str]:
        """Return the value's name in the plan, if it is a tensor."""
        if not isinstance(example, torch.Tensor):
            return []
        name = self.path + name
        lengths = list(map(self._expression, example.shape))
        shape = self.shapes[name] = tuple(n if isinstance(n, int) else None for n in lengths)
        is_exact = None not in shape and example.layout == torch.strided
        count: Any = math.prod(lengths)
        most = self._most_elements(example)
        inferred = None if most is None else most * example.element_size()
        size = self.given.size_of(name, inferred, is_exact)
        if size and None in shape and example.layout == torch.strided and count != 0:
            factor, term = count.as_coeff_Mul()
            bound = size // example.element_size() / factor
            self.bounds[term] = min(bound, self.bounds.get(term, bound))
        if size is None:
            self.given.lacks(name, f"{cause}: its shape is {tuple(example.shape)}")
        self.graph.values[name] = Value(size or 0, example.element_size())
        return [name]

    def _most_elements(self, example: Any) -> int | None:
        if example.layout != torch.strided:
            return None
        return self._bound(math.prod(map(self._expression, example.shape)))

    def _bound(self, count: Any) -> int | None:
        """A bound on one value also bounds those whose count is a fixed multiple of its own."""
        if isinstance(count, int) or not count.free_symbols:
            return int(count)
        factor, term = count.as_coeff_Mul()
        return int(factor * self.bounds[term]) if factor > 0 and term in self.bounds else None

    def _expression(self, length: int | torch.SymInt) -> Any:
        if isinstance(length, int):
            return length
        value = length.node.expr.subs(self.lengths)
        return value if value.free_symbols else max(int(value), 0)
