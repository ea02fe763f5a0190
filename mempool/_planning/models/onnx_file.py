"""Loads an ONNX model, and checks what the libraries that infer its shapes take on trust."""

import graphlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from mempool._files import wrong_kind

# Protocol Buffers' own limit. Larger models keep their weights in other files.
MAX_FILE_BYTES = 2**31 - 1

_KIND = "an ONNX model"
_VARINT, _BYTES = 0, 2
_GRAPH_FIELD = ModelProto.DESCRIPTOR.fields_by_name["graph"].number
# Zero in one of these makes shape inference divide by it.
_POSITIVE = {"strides", "dilations", "kernel_shape", "blocksize", "group", "num_outputs"}


def load_onnx(path: Path) -> ModelProto:
    with path.open("rb") as file:
        if path.is_file():
            _check_outline(file)
            file.seek(0)
        data = file.read()
    try:
        return ModelProto.FromString(data)
    except DecodeError as error:
        raise ValueError(f"not {_KIND}, or a damaged one: {error}") from None


def _check_outline(file: BinaryIO) -> None:
    """Hop over the model's few leading fields to its graph, and see that the file holds it all."""
    head, size = file.read(64), os.fstat(file.fileno()).st_size
    file.seek(0)
    for _ in range(_GRAPH_FIELD):
        number, kind = divmod(_read_varint(file), 8)
        if number not in ModelProto.DESCRIPTOR.fields_by_number or kind not in (_VARINT, _BYTES):
            break
        value = _read_varint(file)
        end = file.tell() + (value if kind == _BYTES else 0)
        if (number, kind) == (_GRAPH_FIELD, _BYTES):
            if end > size:
                raise ValueError(f"the file is cut short: it has {size:,} of {end:,} bytes or more")
            if size > MAX_FILE_BYTES:
                raise ValueError(f"not {_KIND}: none is larger than 2 GiB")
            return
        file.seek(min(end, size))
    raise wrong_kind(_KIND, head)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1), "little")
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value


def checked(model: ModelProto) -> ModelProto:
    """Return the model with its own functions inlined, or raise if it contradicts itself."""
    if not model.HasField("graph"):
        raise ValueError(f"not {_KIND}: it has no graph")
    if not all(isinstance(opset.domain, str) for opset in model.opset_import):
        raise ValueError("the name of an operator set is not UTF-8, so the file is damaged")
    _check_graph(model.graph, [])
    if not model.functions:
        return model
    calls = {
        (function.domain, function.name): {(n.domain, n.op_type) for n in all_nodes(function.node)}
        for function in model.functions
    }
    try:
        graphlib.TopologicalSorter(calls).prepare()
        model = onnx.inliner.inline_local_functions(model)
    except graphlib.CycleError as error:
        raise ValueError(f"the function {error.args[1][0][1]!r} calls itself") from None
    except (RuntimeError, onnx.checker.ValidationError) as error:
        raise ValueError(f"its functions cannot be inlined: {error}") from None
    _check_graph(model.graph, [])
    return model


def _check_graph(graph: GraphProto, outer: list[set[str]]) -> None:
    for tensor in graph.initializer:
        _check_tensor(tensor)
    own = stored_names(graph) | {value.name for value in graph.input}
    for index, node in enumerate(graph.node):
        if not isinstance(node.op_type, str) or not isinstance(node.domain, str):
            raise ValueError(f"the operator of node {index} is not UTF-8, so the file is damaged")
        for name in node.input:
            if name and name not in own and not any(name in names for names in outer):
                raise ValueError(f"node {index} ({node.op_type}) reads {name!r} before it is made")
        for attribute in node.attribute:
            if attribute.HasField("t"):
                _check_tensor(attribute.t)
            is_standard = node.domain in ("", "ai.onnx", "com.microsoft")
            if is_standard and attribute.name in _POSITIVE:
                numbers = [attribute.i] if attribute.type == attribute.INT else attribute.ints
                if min(numbers, default=1) < 1:
                    raise ValueError(f"node {index} ({node.op_type}) has {attribute.name} below 1")
        for _, body in subgraphs(node):
            _check_graph(body, [*outer, own])
        for name in filter(None, node.output):
            if name in own:
                raise ValueError(f"node {index} ({node.op_type}) makes {name!r} a second time")
            own.add(name)
    if not all(isinstance(name, str) for name in own):
        raise ValueError("the name of a value is not UTF-8 text, so the file is damaged")
    for value in graph.output:
        if value.name not in own and not any(value.name in names for names in outer):
            raise ValueError(f"no node makes the output {value.name!r}")


def _check_tensor(tensor: TensorProto) -> None:
    if min(tensor.dims, default=0) < 0:
        raise ValueError(f"the constant {tensor.name!r} has the shape {list(tensor.dims)}")


def stored_names(graph: GraphProto) -> set[str]:
    sparse = (tensor.values for tensor in graph.sparse_initializer)
    return {tensor.name for tensor in (*graph.initializer, *sparse)}


def subgraphs(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    for attribute in node.attribute:
        for body in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield attribute.name, body


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    for node in nodes:
        yield node
        for _, body in subgraphs(node):
            yield from all_nodes(body.node)


def has_external_data(model: ModelProto) -> bool:
    nodes = list(all_nodes(model.graph.node))
    graphs = [model.graph, *(body for node in nodes for _, body in subgraphs(node))]
    tensors = [tensor for graph in graphs for tensor in graph.initializer]
    tensors += [attribute.t for node in nodes for attribute in node.attribute]
    return any(tensor.data_location == TensorProto.EXTERNAL for tensor in tensors)
