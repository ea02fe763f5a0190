"""Follows types and small constants through an ONNX graph, and into its bodies."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto

from mempool._planning.models.graph import check_dims
from mempool._planning.models.onnx_bounds import most_elements
from mempool._planning.models.onnx_file import all_nodes, stored_names, subgraphs
from mempool._planning.models.onnx_operators import (
    STANDARD_DOMAINS,
    Constant,
    Operators,
    Outcome,
    small_constant,
)
from mempool._planning.models.onnx_rounding import as_the_runtime_reads, rounded_up, rounds
from mempool._planning.models.onnx_types import Type


@dataclass
class Scope:
    """What is known of one graph's values, and of those around it."""

    graph: GraphProto
    types: ChainMap[str, Type]
    constants: ChainMap[str, Constant | None]
    most_elements: dict[str, int] = field(default_factory=dict)  # of some values of open shape
    failures: dict[int, str] = field(default_factory=dict)  # by node
    bodies: dict[int, dict[str, "Scope"]] = field(default_factory=dict)  # by node and attribute

    def results(self) -> list[Type]:
        return [self.types[value.name] for value in self.graph.output]

    def scalar(self, name: str) -> int | None:
        constant = self.constants.get(name)
        is_scalar = constant is not None and constant.size == 1 and constant.dtype.kind in "bi"
        return int(constant.item()) if constant is not None and is_scalar else None


def infer_shapes(model: ModelProto, dims: Mapping[str, int]) -> Scope:
    graph = model.graph
    stored = stored_names(graph)
    needed, open_axes = set(), set()
    for value in graph.input:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if value.name not in stored and (not dim.HasField("dim_value") or dim.dim_value < 0):
                open_axes.add(name := f"{value.name}:{axis}")
                if name not in dims:
                    needed.add(str(dim.dim_param) or name)
    computed = {name for node in all_nodes(graph.node) for name in node.output}
    axes = {name for name in dims if name.rpartition(":")[0] in computed} | open_axes
    check_dims(dims.keys() - axes, {*_symbols(graph), *needed}, needed - dims.keys())
    inference = _Inference(Operators(model), dims)
    return inference.walk(graph, Scope(graph, ChainMap(), ChainMap()), None)


def _symbols(graph: GraphProto) -> Iterator[str]:
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield from (str(dim.dim_param) for dim in value.type.tensor_type.shape.dim if dim.dim_param)
    for node in graph.node:
        for _, body in subgraphs(node):
            yield from _symbols(body)


@dataclass
class _Inference:
    operators: Operators
    dims: Mapping[str, int]

    def walk(
        self,
        graph: GraphProto,
        outer: Scope,
        inputs: Sequence[Type] | None,
        constants: Mapping[str, Constant] | None = None,
    ) -> Scope:
        """`inputs` are the types that a body is given. Without them, those declared are used."""
        scope = Scope(graph, outer.types.new_child(), outer.constants.new_child())
        for value, kind in zip(graph.input, inputs or self._declared(graph), strict=True):
            self._define(scope, value.name, kind, (constants or {}).get(value.name))
        for tensor in graph.initializer:
            kind = Type(tensor.data_type, tuple(tensor.dims))
            self._define(scope, tensor.name, kind, small_constant(tensor))
        for sparse in graph.sparse_initializer:
            self._define(scope, sparse.values.name, Type(sparse.values.data_type, (*sparse.dims,)))
        declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        for index, node in enumerate(graph.node):
            outcome = self._apply(scope, index, node, declared)
            if outcome.failure:
                scope.failures[index] = outcome.failure
            for place, name in enumerate(node.output):
                kind = outcome.types[place] if place < len(outcome.types) else Type()
                # Declarations often outlive an edit of the model, so they only fill gaps.
                if not kind.is_known and name in declared:
                    kind = kind.filled_from(Type.of(declared[name], self.dims))
                constant = outcome.constants[place] if place < len(outcome.constants) else None
                if name:
                    self._define(scope, name, kind, constant)
        scope.most_elements |= most_elements(graph, scope.types, scope.constants, self.operators)
        return scope

    def _declared(self, graph: GraphProto) -> list[Type]:
        return [Type.of(value.type, self.dims) for value in graph.input]

    def _define(self, scope: Scope, name: str, kind: Type, value: Constant | None = None) -> None:
        if kind.shape is not None and None in kind.shape:
            given = tuple(self.dims.get(f"{name}:{axis}") for axis in range(len(kind.shape)))
            kind = kind.filled_from(Type(shape=given))
        scope.types[name], scope.constants[name] = kind, value

    def _apply(
        self, scope: Scope, index: int, node: NodeProto, declared: Mapping[str, TypeProto]
    ) -> Outcome:
        types = [scope.types[name] if name else Type() for name in node.input]
        operator = node.op_type if node.domain in STANDARD_DOMAINS else ""
        if operator == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            tensor = node.attribute[0].t
            constant = small_constant(tensor)
            kind = Type(tensor.data_type, tuple(tensor.dims))
            return Outcome([kind], [] if constant is None else [constant])
        bodies = dict(subgraphs(node))
        if not bodies:
            constants = as_the_runtime_reads(node, [scope.constants.get(n) for n in node.input])
            outcome = self.operators.apply(node, types, constants)
            if not rounds(node):
                return outcome
            stated = Type.of(declared.get(node.output[0], TypeProto()), self.dims)
            return rounded_up(node, types, constants, outcome, stated)

        inner = scope.bodies[index] = {}
        fits = "body" in bodies and len(bodies["body"].input) == len(types)
        if operator == "If" and len(types) == 1 and {*bodies} == {"then_branch", "else_branch"}:
            # A branch that is never taken may not even have shapes.
            condition = scope.scalar(node.input[0])
            if condition is not None:
                del bodies["else_branch" if condition else "then_branch"]
            inner.update((name, self.walk(body, scope, None)) for name, body in bodies.items())
            return Outcome(_either(scope, node, list(inner.values())))
        if operator == "Loop" and fits and 2 <= len(types) <= len(bodies["body"].output) + 1:
            inner["body"], results = self._loop(scope, node, bodies["body"], types)
        elif operator == "Scan" and fits:
            inner["body"], results = self._scan(scope, node, bodies["body"], types)
        else:
            inner.update((name, self.walk(body, scope, None)) for name, body in bodies.items())
            return self.operators.apply(node, types, [None] * len(types))
        return Outcome(results)

    def _loop(
        self, scope: Scope, node: NodeProto, body: GraphProto, types: list[Type]
    ) -> tuple[Scope, list[Type]]:
        declared = self._declared(body)
        counter = declared[0].filled_from(Type(TensorProto.INT64, ()))
        going = declared[1].filled_from(types[1]).filled_from(Type(TensorProto.BOOL, ()))
        carried = [a.filled_from(b) for a, b in zip(types[2:], declared[2:], strict=True)]
        true = {body.input[1].name: np.ones((1,) * len(going.shape or ()), np.bool_)}
        while True:  # until the carried types hold in every turn
            inner = self.walk(body, scope, [counter, going, *carried], true)
            following = inner.results()[1:]
            common = [a.common_with(b) for a, b in zip(carried, following, strict=False)]
            if common == carried:
                break
            carried = common
        turns = scope.scalar(node.input[0])
        turns = turns if turns is not None and turns >= 0 else None
        ends_late = inner.scalar(body.output[0].name)
        is_exact = ends_late and (not node.input[1] or scope.scalar(node.input[1]))
        stacked = following[len(carried) :]
        for name, kind in zip(node.output[len(carried) :], stacked, strict=False):
            if turns is not None and kind.elements is not None:
                scope.most_elements[name] = turns * kind.elements
        return inner, [
            *carried,
            *(_stack(kind, 0, turns if is_exact else None) for kind in stacked),
        ]

    def _scan(
        self, scope: Scope, node: NodeProto, body: GraphProto, types: list[Type]
    ) -> tuple[Scope, list[Type]]:
        attributes = {each.name: [*each.ints] or [each.i] for each in node.attribute}
        states = max(len(types) - attributes.get("num_scan_inputs", [0])[0], 0)
        input_axes = dict(enumerate(attributes.get("scan_input_axes", []), states))
        output_axes = dict(enumerate(attributes.get("scan_output_axes", [])))
        inputs, turns = types.copy(), None
        for place in range(states, len(types)):
            lengths = list(types[place].shape or ())
            if lengths:
                turns = lengths.pop(input_axes.get(place, 0) % len(lengths))
                inputs[place] = Type(types[place].element, tuple(lengths))
        inputs = [a.filled_from(b) for a, b in zip(inputs, self._declared(body), strict=True)]
        inner = self.walk(body, scope, inputs)
        slices = enumerate(inner.results()[states:])
        stacked = [_stack(kind, output_axes.get(place, 0), turns) for place, kind in slices]
        return inner, [*inputs[:states], *stacked]


def _either(scope: Scope, node: NodeProto, branches: list[Scope]) -> list[Type]:
    pairs = list(zip(branches[0].results(), branches[-1].results(), strict=False))
    for name, (first, second) in zip(node.output, pairs, strict=False):
        if first.elements is not None and second.elements is not None:
            scope.most_elements[name] = max(first.elements, second.elements)
    return [first.common_with(second) for first, second in pairs]


def _stack(kind: Type, axis: int, length: int | None) -> Type:
    if kind.shape is None:
        return kind
    axis %= len(kind.shape) + 1
    return Type(kind.element, (*kind.shape[:axis], length, *kind.shape[axis:]))
