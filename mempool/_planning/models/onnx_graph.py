"""Reads an ONNX model as a `Graph`."""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from onnx import ModelProto, NodeProto, TensorProto, defs

from mempool._planning.models.graph import WIDEST_ELEMENT, GivenSizes, Graph, Model, Node, Value
from mempool._planning.models.onnx_file import all_nodes, checked, stored_names, subgraphs
from mempool._planning.models.onnx_operators import STANDARD_DOMAINS, is_random
from mempool._planning.models.onnx_shapes import Scope, infer_shapes
from mempool._planning.models.onnx_types import Type

# An operator from elsewhere may be random or keep state, so its results are never weights.
_KNOWN_DOMAINS = (*STANDARD_DOMAINS, "ai.onnx.ml", "com.microsoft")
_RESHAPES = {"Dropout", "ExpandDims", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}
# These change no byte if the result has the operand's type and shape.
_IDLE_IF_SAME = {"Cast", "CastLike", "Concat", "Expand", "Tile"}
# An element of the result comes from the same element of each operand that is as large.
_ELEMENTWISE = {
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "BitwiseNot", "Cast", "CastLike"),
    *("Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Log", "Neg", "Not", "Reciprocal", "Round"),
    *("Sign", "Sin", "Sinh", "Sqrt", "Tan", "Tanh", "IsInf", "IsNaN"),
    *("Celu", "Clip", "Elu", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "PRelu"),
    *("Relu", "Selu", "Shrink", "Sigmoid", "Softplus", "Softsign", "Swish", "ThresholdedRelu"),
    *("Add", "And", "BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod", "Mul"),
    *("Or", "Pow", "Sub", "Xor", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
    *("BatchNormalization", "Where", "DequantizeLinear", "QuantizeLinear"),
    *("BiasGelu", "FastGelu", "QuickGelu", "QLinearAdd", "QLinearMul", "QLinearLeakyRelu"),
    "QLinearSigmoid",
}
# With more than two operands, these would overwrite one that they have yet to read.
_ACCUMULATING = {"Max", "Mean", "Min", "Sum"}
# ONNX Runtime's kernels for these read their operand after writing their result.
_READ_AGAIN = {"BiasGelu", "FastGelu", "Gelu", "QuickGelu"}
# These all but always narrow their elements.
_NARROWING = {"IsInf", "IsNaN", "QuantizeLinear"}
# `tests/planning/test_onnx_kernels.py` runs each of these in place.
IN_PLACE_OPS = frozenset((_ELEMENTWISE | _ACCUMULATING) - _READ_AGAIN - _NARROWING)


def read_onnx(model: ModelProto, dims: Mapping[str, int], given: GivenSizes) -> Model:
    model = checked(model)
    taken = {value.name for value in model.graph.input} | stored_names(model.graph)
    taken.update(name for node in model.graph.node for name in node.output)
    graph = _Reader(infer_shapes(model, dims), given, taken, ChainMap(), ChainMap(), "").read()
    return Model(graph, partial(_reordered, model), _operators)


def _operators() -> list[str]:
    return [*_ELEMENTWISE, *(schema.name for schema in defs.get_all_schemas())]


def _reordered(model: ModelProto, order: Sequence[int]) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    del copy.graph.node[:]
    copy.graph.node.extend(model.graph.node[index] for index in order)
    return copy


def _values_read(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and whatever its bodies take from the graphs around them."""
    yield from filter(None, node.input)
    for _, body in subgraphs(node):
        own = stored_names(body) | {value.name for value in body.input}
        own.update(name for inner in body.node for name in inner.output)
        read = [name for inner in body.node for name in _values_read(inner)]
        read += [value.name for value in body.output]
        yield from (name for name in read if name not in own)


@dataclass
class _Reader:
    scope: Scope
    given: GivenSizes
    taken: set[str]  # the names in the plan
    is_weight: ChainMap[str, bool]
    most_elements: ChainMap[str, int | None]
    path: str  # empty for the main graph

    def read(self) -> Graph:
        proto = self.scope.graph
        self.graph, self.names = Graph(), dict[str, str]()
        reads = [list(dict.fromkeys(_values_read(node))) for node in proto.node]
        outputs = [value.name for value in proto.output]
        self.needed = {name for names in (*reads, outputs) for name in names}

        stored = stored_names(proto)
        self.is_weight.update(dict.fromkeys(stored, True))
        inputs = [value.name for value in proto.input if value.name not in stored]
        for name in inputs:
            self._add(name, None, "an input")
        makers: dict[str, int] = {}
        last_random: list[int] = []
        for index, (node, read) in enumerate(zip(proto.node, reads, strict=True)):
            follows = {makers[name] for name in read if name in makers}
            makers.update(dict.fromkeys(node.output, index))
            # Random nodes keep their order, so that a seeded run draws the same numbers.
            draws = any(map(is_random, all_nodes([node])))
            if draws:
                follows.update(last_random)
                last_random = [index]
            is_pure = not draws and all(n.domain in _KNOWN_DOMAINS for n in all_nodes([node]))
            if is_pure and all(self.is_weight[name] for name in read):
                self.is_weight.update(dict.fromkeys(node.output, True))
                self.graph.nodes.append(Node(follows))
                self.graph.left_out_bytes += self._computed_bytes(node)
            else:
                self.graph.nodes.append(self._computing(index, node, read, follows))
        self.graph.inputs, self.graph.outputs = self._planned(inputs), self._planned(outputs)
        return self.graph

    def _computed_bytes(self, node: NodeProto) -> int:
        """Of a node that reads only weights. A constant is stored, and a view computes nothing."""
        if node.op_type == "Constant" or not any(node.output):
            return 0
        kinds = [self.scope.types[name] for name in node.output if name]
        if any(node.input) and self._is_view(node, node.op_type, kinds[0]):
            return 0
        return sum(((kind.elements or 0) * (kind.bits or 0) + 7) // 8 for kind in kinds)

    def _planned(self, names: Sequence[str]) -> list[str]:
        return [self.names[name] for name in names if name in self.names]

    def _computing(self, index: int, node: NodeProto, read: list[str], follows: set[int]) -> Node:
        types = self.scope.types
        operator = node.op_type if node.domain in _KNOWN_DOMAINS else ""
        operands = [name for name in node.input if name]
        results = [name for name in node.output if name]
        is_elementwise = len(results) == 1 and (
            operator in _ELEMENTWISE or (operator in _ACCUMULATING and len(operands) <= 2)
        )
        for name in results:
            bounds = [self.scope.most_elements.get(name)]
            varied = [each for each in operands if types[each].elements != 1]
            if operands and (operator in _RESHAPES or operator == "Transpose"):
                bounds.append(self._elements(operands[0]))
            elif is_elementwise and len(set(varied)) == 1:
                bounds.append(self._elements(varied[0]))
            most = min((bound for bound in bounds if bound is not None), default=None)
            self._add(name, most, f"made by {node.op_type}", self.scope.failures.get(index, ""))

        planned = Node(follows, self._planned(read), self._planned(results))
        planned.operator = node.op_type
        planned.works_in_place = is_elementwise and operator in IN_PLACE_OPS
        if operands and results and results[0] in self.names:
            result = types[results[0]]
            if operands[0] in self.names and self._is_view(node, operator, result):
                planned.view_of = self.names[operands[0]]
            elif len(results) == 1 and result.is_known and (result.bits or 0) >= 8:
                alike = (result.elements, result.bits)
                planned.alike = self._planned(
                    [name for name in operands if (types[name].elements, types[name].bits) == alike]
                )
        planned.bodies = self._bodies(index, results[0] if results else node.op_type)
        self.graph.left_out_bytes += sum(body.left_out_bytes for body in planned.bodies)
        return planned

    def _is_view(self, node: NodeProto, operator: str, result: Type) -> bool:
        operand = self.scope.types[next(filter(None, node.input))]
        if operator in _RESHAPES:
            is_training = is_random(node) and self.scope.scalar(node.input[2]) != 0
            return bool(node.output[0]) and not is_training and not operand.container
        if not result.is_known or (operand.element, operand.elements) != (
            result.element,
            result.elements,
        ):
            return False
        if operator == "Transpose" and operand.shape is not None:
            axes = next((list(each.ints) for each in node.attribute), None)
            moved = [
                axis
                for axis in axes or reversed(range(len(operand.shape)))
                if operand.shape[axis : axis + 1] != (1,)
            ]
            return moved == sorted(moved)
        return operator in _IDLE_IF_SAME

    def _bodies(self, index: int, label: str) -> list[Graph]:
        bodies = []
        path = f"{self.path}{label}/"
        for attribute, scope in self.scope.bodies.get(index, {}).items():
            known = self.is_weight.new_child(), self.most_elements.new_child()
            bodies.append(
                _Reader(scope, self.given, self.taken, *known, f"{path}{attribute}/").read()
            )
        if bodies:
            bodies[0].name = self._unique(f"{path}bodies")
        return bodies

    def _elements(self, name: str) -> int | None:
        count = self.scope.types[name].elements
        return self.most_elements.get(name) if count is None else count

    def _add(self, name: str, most: int | None, cause: str, failure: str = "") -> None:
        """Plan a value, which has `most` elements at most if its shape is open."""
        kind = self.scope.types[name]
        self.is_weight[name] = False
        full_name = name
        if self.path:
            full_name = self._unique(self.path + name if name in self.taken else name)
        count = most if kind.elements is None else kind.elements
        inferred = None if count is None or not kind.bits else (count * kind.bits + 7) // 8
        size = self.given.size_of(full_name, inferred, is_exact=kind.elements is not None)
        self.most_elements[name] = size * 8 // kind.bits if size is not None and kind.bits else most
        if size is not None:
            self.names[name] = full_name
            alignment = max(kind.bits // 8, 1) if kind.bits else WIDEST_ELEMENT
            self.graph.values[full_name] = Value(size, alignment)
        elif name in self.needed:  # An optional output that nothing reads need not be computed.
            lengths = enumerate(kind.shape or () if kind.bits and not failure else ())
            open_axes = [f"{name}:{axis}" for axis, length in lengths if length is None]
            self.given.lacks(full_name, f"{cause}: {_why(kind, failure)}", open_axes)

    def _unique(self, name: str) -> str:
        while name in self.taken:
            name += "'"
        self.taken.add(name)
        return name


def _why(kind: Type, failure: str) -> str:
    if kind.container:
        return "it is not a dense tensor"
    if kind.element == TensorProto.STRING:
        return "it holds strings"
    if failure or kind.shape is None or kind.elements is not None:
        return failure or "its type or shape cannot be inferred"
    shape = ", ".join("?" if length is None else str(length) for length in kind.shape)
    return f"its shape is ({shape})"
