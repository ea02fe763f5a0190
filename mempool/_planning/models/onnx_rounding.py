"""Where ONNX's inference, ONNX Runtime and a file round a length differently, takes the largest.

Pools and transposed convolutions can disagree too, but there inference is never the smaller.
"""

import math
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, helper

from mempool._planning.models.onnx_operators import STANDARD_DOMAINS, Constant, Outcome
from mempool._planning.models.onnx_types import Type

_ROUNDING = {"AveragePool", "ConvTranspose", "LpPool", "MaxPool", "Range", "Resize", "Upsample"}
_NO_END = (2**31 - 1, 2**63 - 1)


def as_the_runtime_reads(
    node: NodeProto, constants: list[Constant | None]
) -> list[Constant | None]:
    """To ONNX Runtime, a backward `Slice` that ends at the largest integer runs to the start."""
    if node.op_type != "Slice" or node.domain not in STANDARD_DOMAINS or len(constants) != 5:
        return constants
    ends, steps = constants[2], constants[4]
    if ends is None or steps is None or ends.shape != steps.shape or ends.dtype.kind != "i":
        return constants
    ends = np.where(np.isin(ends, _NO_END) & (steps < 0), np.iinfo(ends.dtype).min, ends)
    return [*constants[:2], ends, *constants[3:]]


def rounds(node: NodeProto) -> bool:
    return node.op_type in _ROUNDING and node.domain in STANDARD_DOMAINS and bool(node.output)


def rounded_up(
    node: NodeProto,
    types: Sequence[Type],
    constants: Sequence[Constant | None],
    outcome: Outcome,
    declared: Type,
) -> Outcome:
    inferred = outcome.types[0].shape if types and outcome.types else None
    if inferred is None:
        return outcome
    operand = dict(enumerate(types[0].shape or ()))
    stated = dict(enumerate(declared.shape or ()))
    written = _runtime_lengths(node, types[0].shape or (), constants)
    shape = list(inferred)
    for axis, length in enumerate(inferred):
        if length is not None:
            # A declaration that is further off, or on an untouched axis, has outlived an edit.
            is_rounded = stated.get(axis) == length + 1 and operand.get(axis) != length
            shape[axis] = max(length + is_rounded, written.get(axis, 0))
    if tuple(shape) == inferred:
        return outcome
    return Outcome([kind._replace(shape=tuple(shape)) for kind in outcome.types])


def _runtime_lengths(
    node: NodeProto, shape: Sequence[int | None], constants: Sequence[Constant | None]
) -> dict[int, int]:
    """By axis. ONNX Runtime scales in single precision, and counts a range in double."""
    if node.op_type == "Range":
        numbers = [float(c.item()) for c in constants if c is not None and c.size == 1]
        if len(numbers) != 3 or not numbers[2]:
            return {}
        count = (numbers[1] - numbers[0]) / numbers[2]
        return {0: math.ceil(count)} if math.isfinite(count) else {}
    if node.op_type not in ("Resize", "Upsample") or not shape:
        return {}
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    scales = attributes.get("scales", constants[:3][-1] if len(constants) > 1 else None)
    lengths = {}
    axes = attributes.get("axes", range(len(shape)))
    for axis, scale in zip(axes, [] if scales is None else np.ravel(scales), strict=False):
        length = shape[axis % len(shape)]
        if length is not None and abs(float(scale) * length) < 2**63:
            lengths[axis % len(shape)] = int(np.float32(scale) * np.float32(length))
    return lengths
