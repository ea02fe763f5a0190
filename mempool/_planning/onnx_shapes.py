"""Shapes of an ONNX model's values.

Exporters compute shapes inside the graph, with operators that the `onnx` package's inference
does not follow. So those small computations are evaluated, and inference is run again.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, TypeProto, numpy_helper
from onnx.reference import ReferenceEvaluator

# Shapes, axes and index ranges are shorter than this; longer tensors are data.
_MAX_FOLDED_ELEMENTS = 1024


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def tensor_shape(value: TypeProto | None) -> list[int] | None:
    """The shape, if it is known in full."""
    if value is None or not value.tensor_type.HasField("shape"):
        return None
    dims = value.tensor_type.shape.dim
    if all(dim.HasField("dim_value") and dim.dim_value >= 0 for dim in dims):
        return [dim.dim_value for dim in dims]
    return None


def infer_shapes(model: ModelProto) -> dict[str, TypeProto]:
    """Return the type of each value in the main graph. The model is consumed."""
    constants = _keep_small_constants(model.graph)
    while True:
        try:
            model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise ValueError(f"shape inference failed: {error}") from None
        graph = model.graph
        types = {
            value.name: value.type for value in (*graph.value_info, *graph.output, *graph.input)
        }
        for name, array in constants.items():
            element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            types[name] = onnx.helper.make_tensor_type_proto(element, array.shape)
        outputs = (name for node in graph.node for name in node.output if name)
        if all(tensor_shape(types.get(name)) is not None for name in outputs):
            return types
        if not (_fold(model, types, constants) | _carry_loop_shapes(graph, types)):
            return types


def _keep_small_constants(graph: GraphProto) -> dict[str, NDArray[Any]]:
    """Return the small initializers, and turn the others into inputs, which copy cheaply."""
    constants = {}
    inputs = {value.name for value in graph.input}
    for index in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[index]
        is_external = tensor.data_location == TensorProto.EXTERNAL
        if math.prod(tensor.dims) <= _MAX_FOLDED_ELEMENTS and not is_external:
            constants[tensor.name] = numpy_helper.to_array(tensor)
            continue
        if tensor.name not in inputs:
            value = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            graph.input.append(value)
        del graph.initializer[index]
    return constants


def _fold(
    model: ModelProto, types: dict[str, TypeProto], constants: dict[str, NDArray[Any]]
) -> bool:
    """Replace the nodes whose small result is known by constants. Return whether any were."""
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    known_before = len(constants)
    for node in model.graph.node:
        if len(node.output) != 1 or node.output[0] in constants:
            continue
        result = _evaluate(node, types, constants, opsets)
        if result is not None:
            constants[node.output[0]] = result
            value = numpy_helper.from_array(result)
            node.CopyFrom(onnx.helper.make_node("Constant", [], list(node.output), value=value))
    return len(constants) > known_before


def _evaluate(
    node: NodeProto,
    types: dict[str, TypeProto],
    constants: dict[str, NDArray[Any]],
    opsets: dict[str, int],
) -> NDArray[Any] | None:
    shape = tensor_shape(types.get(node.output[0]))
    if shape is None or math.prod(shape) > _MAX_FOLDED_ELEMENTS:
        return None
    is_external = any(a.t.data_location == TensorProto.EXTERNAL for a in node.attribute)
    if is_external or any(subgraphs(node)) or node.op_type.startswith(("Random", "Bernoulli")):
        return None
    feeds = {name: constants.get(name) for name in node.input if name}
    if node.op_type in ("Shape", "Size"):
        measured = tensor_shape(types.get(node.input[0]))
        if measured is not None:
            feeds[node.input[0]] = np.broadcast_to(np.uint8(0), measured)
    if any(value is None for value in feeds.values()):
        return None
    try:
        inputs = [onnx.helper.make_empty_tensor_value_info(name) for name in feeds]
        output = onnx.helper.make_empty_tensor_value_info(node.output[0])
        graph = onnx.helper.make_graph([node], "fold", inputs, [output])
        with np.errstate(all="ignore"):
            (result,) = ReferenceEvaluator(graph, opsets=opsets).run(None, feeds)
        element = types[node.output[0]].tensor_type.elem_type
        return np.asarray(result, onnx.helper.tensor_dtype_to_np_dtype(element))
    except Exception:
        # The evaluator lacks many operators. If this value matters, its user is named later.
        return None


def _carry_loop_shapes(graph: GraphProto, types: dict[str, TypeProto]) -> bool:
    """Give a loop's result the shape that its body keeps, which inference leaves open."""
    changed = False
    for node in graph.node:
        if node.op_type != "Loop":
            continue
        for body in subgraphs(node):
            for first, following, last in zip(
                node.input[2:], body.output[1:], node.output, strict=False
            ):
                shape = tensor_shape(types.get(first))
                is_open = last in types and tensor_shape(types[last]) is None
                if is_open and shape is not None and shape == tensor_shape(following.type):
                    types[last].CopyFrom(types[first])
                    changed = True
    return changed
