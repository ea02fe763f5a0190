"""Reads a .tflite file, and writes a plan into it.

A flatbuffer's references point forward. So the plan goes in a new root table, in front of the old
file, which is kept byte for byte with its alignment and any field that the schema here lacks.
"""

import math
import struct
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tflite

from mempool._files import wrong_kind

MAX_FILE_BYTES = 2**31 - 1  # a flatbuffer's own limit
PLAN_NAME = b"OfflineMemoryAllocation"
CUSTOM = "CUSTOM"  # also stands for an operator that is newer than the schema here

_IDENTIFIER = b"TFL3"
_PLAN_VERSION, _PLAN_HEADER = 1, 3
_WEIGHT_ALIGNMENT = 64  # the old file moves by a multiple of this
# Places in the root table. Every field but the version refers to something else.
_VERSION, _BUFFERS, _METADATA, _KNOWN_FIELDS = 0, 4, 6, 10


def _names(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if name.isupper()}


OPERATORS, _TYPES = _names(tflite.BuiltinOperator), _names(tflite.TensorType)
_CALLS = {
    "CALL_ONCE": (tflite.CallOnceOptions, ["InitSubgraphIndex"]),
    "IF": (tflite.IfOptions, ["ThenSubgraphIndex", "ElseSubgraphIndex"]),
    "WHILE": (tflite.WhileOptions, ["CondSubgraphIndex", "BodySubgraphIndex"]),
}


class Tensor(NamedTuple):
    name: str
    type: str
    shape: tuple[int, ...]
    is_constant: bool
    is_variable: bool

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Operator(NamedTuple):
    name: str
    inputs: list[int]  # as indices into `File.tensors`, with -1 for one that is left out
    outputs: list[int]
    calls: list[int]  # subgraphs


class Subgraph(NamedTuple):
    tensors: range
    inputs: list[int]
    outputs: list[int]
    operators: list[Operator]


class File:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as stream:
            head = stream.read(64)
            if head[4:8] != _IDENTIFIER:
                raise wrong_kind("a TensorFlow Lite model", head)
            if path.stat().st_size > MAX_FILE_BYTES:
                raise ValueError("the model is larger than 2 GiB, which TFLM cannot load")
            data = head + stream.read()
        self.data = data
        self.tensors: list[Tensor] = []  # of all subgraphs, as a plan counts them
        self.subgraphs: list[Subgraph] = []
        self.offsets: list[int] | None = None  # of the plan that it has
        self.has_stale_plan = False
        self._words_left = len(data)  # Damage can make many tables share one long vector.
        try:
            self._read()
        except (struct.error, TypeError, IndexError):
            raise _damaged("it refers to bytes that it does not have") from None

    def _read(self) -> None:
        model = self._model = tflite.Model.GetRootAs(self.data)
        self._buffers = self._list(model.Buffers, model.BuffersLength())
        for buffer in self._buffers:
            if buffer.Offset() > 1:
                raise ValueError("its weights lie outside the flatbuffer, where TFLM does not look")
            if buffer.DataLength():
                buffer.Data(buffer.DataLength() - 1)
        codes = self._list(model.OperatorCodes, model.OperatorCodesLength())
        numbers = [max(code.BuiltinCode(), code.DeprecatedBuiltinCode()) for code in codes]
        self._operators = [OPERATORS.get(number, CUSTOM) for number in numbers]
        for subgraph in self._list(model.Subgraphs, model.SubgraphsLength()):
            self.subgraphs.append(self._subgraph(subgraph))
        if not self.subgraphs:
            raise _damaged("it has no subgraph")
        self._version = model.Version()
        self._fields = self._root_fields()
        self._metadata = self._list(model.Metadata, model.MetadataLength())
        for entry in self._metadata:
            if entry.Name() == PLAN_NAME:
                self.offsets = self._plan_in(_item(self._buffers, entry.Buffer(), "buffer"))
                self.has_stale_plan = self.offsets is None

    def _list(self, item: Callable[[int], Any], length: int) -> list[Any]:
        self._words_left -= length
        if self._words_left < 0:
            raise _damaged("its lists are longer than the file")
        return [item(place) for place in range(length)]

    def _subgraph(self, subgraph: Any) -> Subgraph:
        first = len(self.tensors)
        for tensor in self._list(subgraph.Tensors, subgraph.TensorsLength()):
            self.tensors.append(
                Tensor(
                    (tensor.Name() or b"").decode(errors="replace"),
                    _TYPES.get(tensor.Type(), f"number {tensor.Type()}"),
                    tuple(self._list(tensor.Shape, tensor.ShapeLength())),
                    _item(self._buffers, tensor.Buffer(), "buffer").DataLength() > 0,
                    bool(tensor.IsVariable()),
                )
            )
        own = range(first, len(self.tensors))

        def ends(table: Any) -> list[list[int]]:
            return [
                [-1 if index == -1 else _item(own, index, "tensor") for index in indices]
                for indices in (
                    self._list(table.Inputs, table.InputsLength()),
                    self._list(table.Outputs, table.OutputsLength()),
                )
            ]

        operators = []
        for operator in self._list(subgraph.Operators, subgraph.OperatorsLength()):
            name = _item(self._operators, operator.OpcodeIndex(), "operator code")
            inputs, outputs = ends(operator)
            operators.append(Operator(name, inputs, outputs, self._calls(name, operator)))
        inputs, outputs = ends(subgraph)
        return Subgraph(own, inputs, outputs, operators)

    def _calls(self, name: str, operator: Any) -> list[int]:
        if name not in _CALLS:
            return []
        table = operator.BuiltinOptions()
        if table is None:
            raise _damaged(f"one {name} names no subgraph")
        kind, fields = _CALLS[name]
        options = kind()
        options.Init(table.Bytes, table.Pos)
        subgraphs = range(self._model.SubgraphsLength())
        return [_item(subgraphs, getattr(options, field)(), "subgraph") for field in fields]

    def _plan_in(self, buffer: Any) -> list[int] | None:
        """None for a plan that no longer fits the model, which the runtime would refuse."""
        if buffer.DataLength() < 4 * (_PLAN_HEADER + len(self.tensors)):
            return None
        words = np.frombuffer(buffer.DataAsNumpy(), "<i4", _PLAN_HEADER + len(self.tensors))
        offsets: list[int] = words[_PLAN_HEADER:].tolist()
        return offsets if words[2] == len(offsets) and min(offsets, default=0) >= -1 else None

    def _root_fields(self) -> dict[int, int]:
        """Where in the file each of the root's references leads."""
        root = self._model._tab
        vtable = root.Pos - root.Get(flatbuffers.number_types.SOffsetTFlags, root.Pos)
        count = root.Get(flatbuffers.number_types.VOffsetTFlags, vtable) // 2 - 2
        places = {field: root.Offset(4 + 2 * field) for field in range(_VERSION + 1, count)}
        fields = {field: root.Indirect(root.Pos + at) for field, at in places.items() if at}
        if max(fields.values()) >= len(self.data):
            raise IndexError
        if max(fields) >= _KNOWN_FIELDS:
            raise ValueError("the model is damaged, or its format is newer than mempool knows")
        return fields

    def with_plan(self, offsets: Sequence[int]) -> bytes:
        builder = flatbuffers.Builder(len(self.data))
        builder.Prep(_WEIGHT_ALIGNMENT, len(self.data))
        start = builder.CreateByteVector(self.data) - 4  # A builder counts from the end.

        words = np.array([_PLAN_VERSION, 0, len(offsets), *offsets], "<i4").tobytes()
        builder.Prep(16, len(words))
        content = builder.CreateByteVector(words)
        tflite.BufferStart(builder)
        tflite.BufferAddData(builder, content)
        buffers = [*(start - each._tab.Pos for each in self._buffers), tflite.BufferEnd(builder)]

        name = builder.CreateString(PLAN_NAME)
        tflite.MetadataStart(builder)
        tflite.MetadataAddName(builder, name)
        tflite.MetadataAddBuffer(builder, len(self._buffers))
        entries = [start - each._tab.Pos for each in self._metadata if each.Name() != PLAN_NAME]
        entries.append(tflite.MetadataEnd(builder))

        fields = {field: start - position for field, position in self._fields.items()}
        fields[_BUFFERS], fields[_METADATA] = _vector(builder, buffers), _vector(builder, entries)
        builder.StartObject(_KNOWN_FIELDS)
        builder.PrependUint32Slot(_VERSION, self._version, 0)
        for field, target in fields.items():
            builder.PrependUOffsetTRelativeSlot(field, target, 0)
        builder.Finish(builder.EndObject(), _IDENTIFIER)
        return bytes(builder.Output())


def _vector(builder: Any, tables: Sequence[int]) -> int:
    builder.StartVector(4, len(tables), 4)
    for table in reversed(tables):
        builder.PrependUOffsetTRelative(table)
    return int(builder.EndVector())


def _item(items: Sequence[Any], index: int, kind: str) -> Any:
    if not 0 <= index < len(items):
        raise _damaged(f"it refers to {kind} {index:,}, and has {len(items):,}")
    return items[index]


def _damaged(cause: str) -> ValueError:
    return ValueError(f"the model is cut short or damaged: {cause}")
