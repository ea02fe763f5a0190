"""Bounds the values whose shapes depend on data, where that is safe.

A selection such as `NonZero` is taken at its longest, and shapes are inferred on from there. A
length found so is passed on only where more of it can never make a result smaller.
"""

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from itertools import repeat

from onnx import GraphProto, NodeProto

from mempool._planning.models.onnx_file import subgraphs
from mempool._planning.models.onnx_operators import STANDARD_DOMAINS, Constant, Operators, is_open
from mempool._planning.models.onnx_types import Type

_EVERY = range(2**31)
# By operator, the operands with whose values its result or its shape can only grow.
_GROWS_WITH: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Cast", "ConstantOfShape", "Gather", "Identity", "Slice"), (0,)),
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), (0,)),
    **{"Concat": _EVERY, "Expand": (0, 1), "Tile": (0, 1), "Where": (1, 2)},
}
# The same, if no known operand is negative.
_GROWS_IF_POSITIVE: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Add", "Max", "Min", "Mul", "ReduceProd"), _EVERY),
    **{"Div": (0,), "Range": (1,), "Reshape": (0, 1), "Slice": (0, 2)},
}
_FAR = 2**31 - 1  # a slice's limit that no length reaches


def most_elements(
    graph: GraphProto,
    exact_types: Mapping[str, Type],
    exact_constants: Mapping[str, Constant | None],
    operators: Operators,
) -> dict[str, int]:
    """The bounds that can be found for the graph's values of open shape."""
    longest: dict[str, Type] = {}
    numbers: dict[str, Constant] = {}  # the constants that follow from those shapes
    varying: set[str] = set()  # those of them that are only bounds
    types = ChainMap(longest, exact_types)  # type: ignore[arg-type]
    for node in graph.node:
        is_exact = all(exact_types[name].is_known for name in node.output if name)
        is_touched = any(name in longest or name in numbers for name in node.input)
        if (is_exact and not is_touched) or any(subgraphs(node)):
            continue
        operator = node.op_type if node.domain in STANDARD_DOMAINS else ""
        operands = [types[name] if name else Type() for name in node.input]
        constants = [numbers.get(name, exact_constants.get(name)) for name in node.input]
        # No length equals the -1 that exporters look for in a shape.
        is_settled = operator == "Equal" and any(
            c is not None and name not in varying and not is_open(c) and (c < 0).all()
            for name, c in zip(node.input, constants, strict=True)
        )
        growing = _EVERY if is_settled else _growing(operator, constants)
        constants = [
            None if name in varying and place not in growing else constant
            for place, (name, constant) in enumerate(zip(node.input, constants, strict=True))
        ]
        if operator == "Slice" and _may_shrink(constants) and node.input[0] in longest:
            constants = [None] * len(constants)
        outcome = operators.apply(node, operands, constants)
        selected = _selected(operator, node, operands, constants)
        is_bound = any(name in varying or name in longest for name in node.input)
        for place, (name, kind) in enumerate(zip(node.output, outcome.types, strict=False)):
            if not name:
                continue
            kind = exact_types[name].filled_from(kind)
            if place < len(selected):
                kind = kind.filled_from(Type(shape=selected[place]))
            if kind.is_known and not exact_types[name].is_known:
                longest[name] = kind
            known = exact_constants.get(name)
            is_new = exact_types[name].is_known and (known is None or is_open(known))
            if is_new and place < len(outcome.constants):
                numbers[name] = outcome.constants[place]
                if is_bound and not is_settled:
                    varying.add(name)
    return {name: kind.elements or 0 for name, kind in longest.items()}


def _growing(operator: str, constants: Sequence[Constant | None]) -> Sequence[int]:
    is_positive = all(c is None or (c.dtype.kind in "iu" and (c >= 0).all()) for c in constants)
    if is_positive and operator in _GROWS_IF_POSITIVE:
        return _GROWS_IF_POSITIVE[operator]
    return _GROWS_WITH.get(operator, ())


def _may_shrink(constants: Sequence[Constant | None]) -> bool:
    """Whether a slice can be longer for a shorter operand, as `x[-3:2]` is."""
    limits = [[] if c is None else c.ravel().tolist() for c in (*constants, *[None] * 4)]
    if not limits[1] or not limits[2]:
        return False
    for start, end, step in zip(limits[1], limits[2], limits[4] or repeat(1), strict=False):
        first, last = (start, end) if step > 0 else (end, start)
        if -_FAR < first < 0 <= last < _FAR:
            return True
    return False


def _selected(
    operator: str, node: NodeProto, operands: Sequence[Type], constants: Sequence[Constant | None]
) -> list[tuple[int | None, ...]]:
    """The longest shapes of the results of an operator that picks from its first operand."""
    shape = operands[0].shape if operands else None
    count = operands[0].elements if operands else None
    if shape is None or count is None:
        return []
    attributes = {each.name: each.i for each in node.attribute}
    if operator == "NonZero":
        return [(None, count)]
    if operator in ("Slice", "TopK"):
        return [shape, shape]
    if operator in ("Compress", "Unique"):
        if "axis" not in attributes or not shape:
            return [(count,)] * 4
        return [shape, *[(shape[attributes["axis"] % len(shape)],)] * 3]
    if operator == "NonMaxSuppression" and len(operands) > 1 and operands[1].is_known:
        *groups, boxes = [length or 0 for length in operands[1].shape or (0,)]
        limits = [int(c.item()) for c in constants[2:3] if c is not None and c.size == 1]
        return [(math.prod(groups) * max(min([boxes, *limits]), 0), 3)]
    return []
