"""Which of ExecuTorch's kernels can write their result over an operand.

An operator belongs here only if `tests/planning/test_executorch_kernels.py` runs it that way.
"""

import math
from itertools import accumulate
from typing import Any

from executorch.exir.tensor import dim_order_from_stride
from torch import fx

# These may replace any operand that has the result's shape.
_ELEMENTWISE = {
    *("abs", "cos", "erf", "exp", "log", "neg", "reciprocal", "rsqrt", "sin", "sqrt", "tanh"),
    *("clamp", "elu", "gelu", "hardtanh", "leaky_relu", "relu", "sigmoid"),
    *("add", "div", "maximum", "minimum", "mul", "pow", "sub", "where"),
    *("bitwise_and", "bitwise_not", "bitwise_or", "logical_and", "logical_not", "logical_or"),
}
# These may replace their first operand.
_OVER_FIRST = {
    *("_log_softmax", "_softmax", "_native_batch_norm_legit_no_training", "native_layer_norm"),
    *("native_group_norm", "index_put", "slice_scatter"),
}
# So may these, when they would copy each byte to where it already is.
_COPIES = {
    *("_clone_dim_order", "alias_copy", "expand_copy", "permute_copy", "squeeze_copy"),
    *("unsqueeze_copy", "view_copy"),
}
IN_PLACE_OPS = frozenset(_ELEMENTWISE | _OVER_FIRST | _COPIES | {"cat"})


def operator_name(node: fx.Node) -> str:
    """The name of one of ExecuTorch's own operators, without its overload, or nothing."""
    space, _, name = getattr(getattr(node.target, "_schema", None), "name", "").partition("::")
    return str(name) if space in ("aten", "dim_order_ops") else ""


def may_replace(node: fx.Node, place: int) -> bool:
    """Whether the node's first result may lie where its argument at `place` does."""
    name = operator_name(node)
    if name not in _ELEMENTWISE and (place > 0 or name not in _OVER_FIRST | _COPIES):
        return False
    operand: Any = node.args[place]
    before, after = operand.meta["val"], node.meta["val"]
    after = after[0] if isinstance(after, tuple | list) else after
    if getattr(before, "dtype", None) != after.dtype:
        return False
    old_shape, new_shape = _lengths(before), _lengths(after)
    old_axes, new_axes = _axes_in_memory(before), _axes_in_memory(after)
    if name == "permute_copy":
        moves: Any = node.args[1]
        return old_axes == [moves[axis] % len(moves) for axis in new_axes]
    if name in _COPIES and old_axes == sorted(old_axes) and new_axes == sorted(new_axes):
        return bool(math.prod(old_shape) == math.prod(new_shape))
    return (old_shape, old_axes) == (new_shape, new_axes)


def starts_in_result(node: fx.Node) -> list[tuple[fx.Node, int]]:
    """For a `cat` that lays its operands end to end, each with the byte at which it starts."""
    operands: Any = node.args[0]
    result = node.meta["val"]
    dim: Any = node.args[1] if len(node.args) > 1 else node.kwargs.get("dim", 0)
    tensors = [each.meta["val"] for each in operands]
    for tensor in (*tensors, result):
        is_fixed = all(isinstance(length, int) for length in tensor.shape)
        if not is_fixed or not tensor.is_contiguous() or tensor.dtype != result.dtype:
            return []
    if math.prod(result.shape[:dim]) != 1:
        return []
    sizes = (tensor.numel() * tensor.element_size() for tensor in tensors)
    return list(zip(operands, accumulate(sizes, initial=0), strict=False))


def _lengths(tensor: Any) -> list[Any]:
    """Symbols stay symbols: lengths with equal bounds can still differ in a run."""
    return [length if isinstance(length, int) else length.node.expr for length in tensor.shape]


def _axes_in_memory(tensor: Any) -> list[int]:
    lengths = _lengths(tensor)
    return [axis for axis in dim_order_from_stride(tensor.stride()) if lengths[axis] != 1]
