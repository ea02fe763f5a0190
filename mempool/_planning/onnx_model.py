"""Lifetimes of an ONNX model's activations, with its nodes run in the order of the file."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto

from mempool._planning.lifetimes import Lifetime
from mempool._planning.onnx_shapes import infer_shapes, subgraphs, tensor_shape

_PACKED_BITS = {"INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "INT2": 2, "UINT2": 2}


def read_onnx(path: Path, dims: Mapping[str, int]) -> list[Lifetime]:
    """Return the lifetimes of the main graph's inputs and computed values, weights excepted.

    Time is the index of a node. A node's inputs and outputs are live together.
    """
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError as error:
        raise ValueError(f"not an ONNX model: {error}") from None
    if not model.HasField("graph"):
        raise ValueError("not an ONNX model: it has no graph")
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    graph = model.graph
    weights = _weights(graph)
    inputs = [value for value in graph.input if value.name not in weights]
    _fix_dims(graph, inputs, dims)

    born = dict.fromkeys((value.name for value in inputs), 0)
    last_used: dict[str, int] = {}
    for time, node in enumerate(graph.node):
        for name in _values_read(node):
            if name not in born and name not in weights:
                raise ValueError(f"node {time} ({node.op_type}) reads {name!r} before it is made")
            last_used[name] = time
        born.update((name, time) for name in node.output if name and name not in weights)
    last_used.update((value.name, max(len(graph.node) - 1, 0)) for value in graph.output)

    types = infer_shapes(model)
    lifetimes = []
    for name, lower in born.items():
        size = _size_of(types.get(name))
        if size is not None:
            lifetimes.append(Lifetime(name, lower, last_used.get(name, lower) + 1, size))
        elif name in last_used:  # An optional output that nothing reads need not be computed.
            is_input = any(value.name == name for value in inputs)
            origin = "an input" if is_input else f"made by {graph.node[lower].op_type}"
            raise ValueError(f"the size of {name!r}, {origin}, is unknown: {_why(types.get(name))}")
    return lifetimes


def _weights(graph: GraphProto) -> set[str]:
    return {
        *(tensor.name for tensor in graph.initializer),
        *(tensor.values.name for tensor in graph.sparse_initializer),
        *(name for node in graph.node if node.op_type == "Constant" for name in node.output),
    }


def _values_read(node: NodeProto) -> Iterator[str]:
    """A node's inputs, and whatever its bodies take from the graphs around them."""
    yield from filter(None, node.input)
    for body in subgraphs(node):
        own = _weights(body) | {value.name for value in body.input}
        own.update(name for inner in body.node for name in inner.output)
        read = [name for inner in body.node for name in _values_read(inner)]
        read += [value.name for value in body.output]
        yield from (name for name in read if name not in own)


def _declared_dims(graph: GraphProto) -> Iterator[onnx.TensorShapeProto.Dimension]:
    for value in (*graph.input, *graph.output, *graph.value_info):
        yield from value.type.tensor_type.shape.dim
    for node in graph.node:
        for body in subgraphs(node):
            yield from _declared_dims(body)


def _fix_dims(graph: GraphProto, inputs: list[ValueInfoProto], dims: Mapping[str, int]) -> None:
    needed = set()
    for value in inputs:
        for axis, dim in enumerate(value.type.tensor_type.shape.dim):
            if not dim.HasField("dim_value") or dim.dim_value < 0:
                dim.dim_param = dim.dim_param or f"{value.name}:{axis}"
                needed.add(dim.dim_param)
    symbolic = [dim for dim in _declared_dims(graph) if dim.dim_param]
    names = {dim.dim_param for dim in symbolic}
    if unknown := sorted(dims.keys() - names):
        known = ", ".join(sorted(names)) or "none"
        raise ValueError(f"the model has no dimension {unknown[0]!r}; its symbolic ones: {known}")
    if missing := sorted(needed - dims.keys()):
        options = " ".join(f"--dim {name}=N" for name in missing)
        raise ValueError(f"the inputs have symbolic sizes: fix them with {options}")
    for dim in symbolic:
        if dim.dim_param in dims:
            dim.dim_value = dims[dim.dim_param]


def _size_of(value: onnx.TypeProto | None) -> int | None:
    if value is None or (shape := tensor_shape(value)) is None:
        return None
    element = value.tensor_type.elem_type
    if element in (TensorProto.UNDEFINED, TensorProto.STRING):
        return None
    bits = _PACKED_BITS.get(TensorProto.DataType.Name(element))
    bits = bits or 8 * onnx.helper.tensor_dtype_to_np_dtype(element).itemsize
    return (math.prod(shape) * bits + 7) // 8


def _why(value: onnx.TypeProto | None) -> str:
    if value is not None and value.WhichOneof("value") not in (None, "tensor_type"):
        return "it is not a dense tensor"
    if value is not None and value.tensor_type.elem_type == TensorProto.STRING:
        return "it holds strings"
    dims = [] if value is None else value.tensor_type.shape.dim
    named = [
        dim.dim_param for dim in dims if dim.dim_param and not dim.dim_param.startswith("unk__")
    ]
    if named:
        return f"fix it with --dim {named[0]}=N"
    return "shape inference cannot work it out; declare its shape in the model's value_info"
