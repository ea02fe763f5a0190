"""What is known of an ONNX value's type, in a form that can be compared and hashed."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from onnx import TensorProto, TypeProto, helper

_PACKED_BITS = {"INT2": 2, "INT4": 4, "FLOAT4": 4, "FLOAT6": 6}


def _bits(name: str, element: int) -> int:
    packed = (bits for kind, bits in _PACKED_BITS.items() if kind in name)
    return next(packed, None) or 8 * helper.tensor_dtype_to_np_dtype(element).itemsize


_BITS = {
    element: _bits(name, element)
    for name, element in TensorProto.DataType.items()
    if element not in (TensorProto.UNDEFINED, TensorProto.STRING)
}


class Type(NamedTuple):
    element: int = TensorProto.UNDEFINED
    shape: tuple[int | None, ...] | None = None
    container: bytes = b""  # the TypeProto of a sequence, map, optional or sparse tensor

    @classmethod
    def of(cls, proto: TypeProto, dims: Mapping[str, int]) -> "Type":
        if proto.WhichOneof("value") not in (None, "tensor_type"):
            return cls(container=proto.SerializeToString())
        tensor = proto.tensor_type
        shape = tuple(
            dim.dim_value
            if dim.HasField("dim_value") and dim.dim_value >= 0
            else dims.get(dim.dim_param)
            for dim in tensor.shape.dim
        )
        return cls(tensor.elem_type, shape if tensor.HasField("shape") else None)

    def to_proto(self) -> TypeProto:
        if self.container:
            return TypeProto.FromString(self.container)
        return helper.make_tensor_type_proto(self.element, self.shape)

    @property
    def bits(self) -> int | None:
        return _BITS.get(self.element)

    @property
    def elements(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(length or 0 for length in self.shape)

    @property
    def is_known(self) -> bool:
        return bool(self.element) and self.elements is not None

    def filled_from(self, other: "Type") -> "Type":
        """Take from `other` only what is unknown here."""
        shape = other.shape if self.shape is None else self.shape
        if shape and other.shape and len(shape) == len(other.shape):
            shape = tuple(b if a is None else a for a, b in zip(shape, other.shape, strict=True))
        container = self.container or (b"" if self.element else other.container)
        return Type(self.element or other.element, shape, container)

    def common_with(self, other: "Type") -> "Type":
        """What holds of a value that has either type."""
        shape = None
        if self.shape is not None and other.shape is not None:
            pairs = zip(self.shape, other.shape, strict=False)
            shape = tuple(a if a == b else None for a, b in pairs)
            shape = shape if len(self.shape) == len(other.shape) else None
        container = self.container if self.container == other.container else b""
        return Type(self.element or other.element, shape, container)
