"""Asks ONNX, or ONNX Runtime for its own operators, what one node makes of its operands.

Exporters compute shapes inside the graph, so nodes with small, known operands are also evaluated.
"""

import contextlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from mempool._planning.models.onnx_file import subgraphs
from mempool._planning.models.onnx_types import Type

Constant = NDArray[Any]

# Shapes, axes and index ranges are shorter than this; longer tensors are data.
MAX_FOLDED_ELEMENTS = 1024
STANDARD_DOMAINS = ("", "ai.onnx")

# Stands for an unknown length in a shape, which these operators only move about.
_OPEN = -(2**63) + 12345
_MOVERS = {"Concat", "Gather", "Identity", "Slice", "Squeeze", "Unsqueeze"}
# Their results are no larger than a few times their operands, though of unknown shape.
_SELECTORS = {"Compress", "NonZero", "Unique"}
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class Outcome(NamedTuple):
    types: Sequence[Type]
    constants: Sequence[Constant] = ()
    failure: str = ""


class Operators:
    """Remembers its answers, since most of a model's nodes repeat."""

    def __init__(self, model: ModelProto) -> None:
        self._opsets = {_domain(opset.domain): opset.version for opset in model.opset_import}
        self._outcomes: dict[object, Outcome] = {}

    def apply(
        self, node: NodeProto, types: Sequence[Type], constants: Sequence[Constant | None]
    ) -> Outcome:
        is_standard = node.domain in STANDARD_DOMAINS
        is_foldable = all(c is not None for c, n in zip(constants, node.input, strict=True) if n)
        if is_standard and node.op_type in ("Shape", "Size") and len(types) == 1:
            measure = _measure(node, types[0])
            if measure is not None:
                return Outcome([Type(TensorProto.INT64, measure.shape)], [measure])
        elif not is_foldable:  # Of floats, only scales and limits bear on a shape.
            constants = [
                c if c is not None and (c.dtype.kind == "i" or c.size <= 8) else None
                for c in constants
            ]
        key = (
            node.domain,
            node.op_type,
            *(attribute.SerializeToString() for attribute in node.attribute),
            tuple(map(bool, node.input)),
            tuple(map(bool, node.output)),
            *types,
            *(None if constant is None else constant.tobytes() for constant in constants),
        )
        if key not in self._outcomes:
            self._outcomes[key] = self._work_out(node, types, constants, is_foldable)
        return self._outcomes[key]

    def _work_out(
        self,
        node: NodeProto,
        types: Sequence[Type],
        constants: Sequence[Constant | None],
        is_foldable: bool,
    ) -> Outcome:
        unknown = [Type()] * len(node.output)
        if any(name and kind == Type() for name, kind in zip(node.input, types, strict=True)):
            return Outcome(unknown)
        closed = [None if c is None or is_open(c) else c for c in constants]
        model = self._alone(node, types, closed)
        try:
            results = _ask_onnx(model)
        except Exception as refusal:  # The libraries' errors have no common base.
            # The runtime has operators of its own, and allows more of some standard ones.
            try:
                return Outcome(_ask_runtime(model))
            except Exception as error:
                cause = error if isinstance(refusal, onnx.defs.SchemaError) else refusal
                return Outcome(unknown, failure=" ".join(str(cause).split())[:300])

        is_small = node.op_type in _SELECTORS or all(
            result.elements is not None and result.elements <= MAX_FOLDED_ELEMENTS
            for result in results
        )
        moved = len(constants) if node.op_type == "Concat" else node.op_type in _MOVERS
        is_sure = all(a is b for a, b in zip(constants[moved:], closed[moved:], strict=True))
        if (
            is_foldable
            and is_small
            and is_sure
            and not is_random(node)
            and not any(subgraphs(node))
        ):
            # The evaluator lacks many operators. If this value matters, its user is named later.
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                return _evaluate(model, self._opsets, constants, results)
        return Outcome(results)

    def _alone(
        self, node: NodeProto, types: Sequence[Type], constants: Sequence[Constant | None]
    ) -> ModelProto:
        inputs = [name and f"input{place}" for place, name in enumerate(node.input)]
        outputs = [name and f"output{place}" for place, name in enumerate(node.output)]
        copy = helper.make_node(node.op_type, inputs, outputs, domain=_domain(node.domain))
        copy.attribute.extend(node.attribute)
        graph = helper.make_graph([copy], "node", [], [])
        graph.output.extend(map(helper.make_empty_tensor_value_info, filter(None, outputs)))
        for name, kind, constant in zip(inputs, types, constants, strict=True):
            if constant is not None:
                graph.initializer.append(numpy_helper.from_array(constant, name))
            elif name:
                graph.input.append(helper.make_value_info(name, kind.to_proto()))
        opsets = [helper.make_opsetid(*opset) for opset in self._opsets.items()]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def is_random(node: NodeProto) -> bool:
    is_training = node.op_type == "Dropout" and any(node.input[2:])
    return is_training or node.op_type.startswith(_RANDOM)


def is_open(constant: Constant) -> bool:
    return constant.dtype == np.int64 and bool((constant == _OPEN).any())


def small_constant(tensor: TensorProto) -> Constant | None:
    is_stored = tensor.data_location != TensorProto.EXTERNAL
    is_small = math.prod(filter(None, tensor.dims)) <= MAX_FOLDED_ELEMENTS
    if not is_stored or not is_small or Type(tensor.data_type).bits is None:
        return None
    try:
        return numpy_helper.to_array(tensor)
    except (TypeError, ValueError) as error:
        raise ValueError(f"the constant {tensor.name!r} is damaged: {error}") from None


def _domain(name: str) -> str:
    return "" if name in STANDARD_DOMAINS else name


def _measure(node: NodeProto, operand: Type) -> Constant | None:
    if operand.shape is None:
        return None
    if node.op_type == "Size":
        count = operand.elements
        return None if count is None or count >= 2**63 else np.array(count, np.int64)
    limits = {attribute.name: attribute.i for attribute in node.attribute}
    lengths = operand.shape[limits.get("start") : limits.get("end")]
    return np.array([_OPEN if length is None else length for length in lengths], np.int64)


def _ask_onnx(model: ModelProto) -> list[Type]:
    (node,) = model.graph.node
    onnx.defs.get_schema(node.op_type, domain=node.domain)  # The checker passes unknown domains.
    context = onnx.checker.C.CheckerContext()
    context.ir_version = model.ir_version
    context.opset_imports = {opset.domain: opset.version for opset in model.opset_import}
    onnx.checker.check_node(node, context)
    graph = onnx.shape_inference.infer_shapes(model, strict_mode=True).graph
    types = {value.name: Type.of(value.type, {}) for value in (*graph.output, *graph.value_info)}
    return [types.get(name, Type()) for name in node.output]


def _ask_runtime(model: ModelProto) -> list[Type]:
    try:
        import onnxruntime
    except ImportError:
        raise ValueError(
            "ONNX does not know this operator; if ONNX Runtime does, `pip install onnxruntime`"
        ) from None
    graph = model.graph
    names = list(graph.node[0].output)
    for name in filter(None, names):  # The runtime shows an unknown rank as it does a scalar.
        graph.node.append(helper.make_node("Shape", [name], [f"{name} shape"]))
        graph.output.append(helper.make_empty_tensor_value_info(f"{name} shape"))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"], enable_fallback=False
    )
    found = {output.name: output for output in session.get_outputs()}
    elements = {f"tensor({name.lower()})": code for name, code in TensorProto.DataType.items()}

    def type_of(name: str) -> Type:
        shape = tuple(n if isinstance(n, int) and n >= 0 else None for n in found[name].shape)
        has_rank = found[f"{name} shape"].shape == [len(shape)]
        return Type(elements.get(found[name].type, 0), shape if has_rank else None)

    return [type_of(name) if name else Type() for name in names]


def _evaluate(
    model: ModelProto,
    opsets: dict[str, int],
    constants: Sequence[Constant | None],
    types: Sequence[Type],
) -> Outcome:
    from onnx.reference import ReferenceEvaluator  # slow to import, and often not needed

    feeds = {f"input{place}": c for place, c in enumerate(constants) if c is not None}
    results = ReferenceEvaluator(model.graph, opsets=opsets).run(None, feeds)
    arrays = [
        np.asarray(result, helper.tensor_dtype_to_np_dtype(kind.element))
        for result, kind in zip(results, types, strict=True)
    ]
    shapes = [kind.filled_from(Type(0, a.shape)) for kind, a in zip(types, arrays, strict=True)]
    agree = all(kind.shape == array.shape for kind, array in zip(shapes, arrays, strict=True))
    return Outcome(shapes, arrays) if agree else Outcome(types)
