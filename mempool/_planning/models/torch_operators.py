"""What the operators of an exported program do to memory."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import fx

_RESHAPES = {
    *("_unsafe_view", "alias", "clone", "contiguous", "detach", "flatten", "lift_fresh", "ravel"),
    *("reshape", "reshape_as", "squeeze", "unflatten", "unsqueeze", "view", "view_as"),
}
# These change no byte if the result has the operand's type and as many elements.
_IDLE_IF_SAME = {"_to", "broadcast_to", "expand", "expand_as", "narrow", "slice", "to", "type_as"}
_DROPOUTS = {"alpha_dropout", "dropout", "feature_alpha_dropout", "feature_dropout"}
# Elementwise operators that lack PyTorch's tag for that.
_ELEMENTWISE = {
    *("_native_batch_norm_legit_no_training", "hardsigmoid", "hardswish", "hardtanh"),
    *("masked_fill", "prelu", "relu6", "where"),
}


def aten_name(node: fx.Node) -> str:
    """An ATen operator's name, the same for its in-place and copying forms."""
    space, _, name = getattr(getattr(node.target, "_schema", None), "name", "").partition("::")
    name = name.removesuffix("_") if space == "aten" else ""
    return str(name if name == "index_copy" else name.removesuffix("_copy"))


def _arguments(node: fx.Node) -> Iterator[tuple[Any, Any]]:
    """Each parameter of the operator's schema, with its value."""
    schema = getattr(node.target, "_schema", None)
    for place, parameter in enumerate(schema.arguments if schema else ()):
        named = node.kwargs.get(parameter.name, parameter.default_value)
        yield parameter, node.args[place] if place < len(node.args) else named


def _argument(node: fx.Node, *names: str) -> Any:
    return next((value for parameter, value in _arguments(node) if parameter.name in names), None)


def has_effect(node: fx.Node) -> bool:
    """Whether it draws random numbers or may do anything else, and so must keep its turn."""
    if node.op != "call_function" or aten_name(node) in _DROPOUTS:
        return node.op == "call_function" and bool(_argument(node, "train"))
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return True
    is_random = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_random and _argument(node, "dropout_p") != 0


def keeps_bytes(node: fx.Node, before: Sequence[Any], after: Sequence[Any]) -> bool:
    """Whether the result, in row-major order, is its first operand. Open lengths are None."""
    name = aten_name(node)
    operand, result = node.all_input_nodes[0].meta["val"], node.meta["val"]
    if (
        not name
        or not isinstance(result, torch.Tensor)
        or getattr(operand, "dtype", None) != result.dtype
    ):
        return False
    if name in _RESHAPES or (name in _DROPOUTS and not has_effect(node)):
        return True
    if None in (*before, *after) or math.prod(before) != math.prod(after):
        return False
    axes = list(range(len(before)))
    if name == "permute":
        axes = [axes[axis] for axis in _argument(node, "dims")]
    elif name in ("t", "transpose") and axes:
        first, second = (
            (_argument(node, "dim0"), _argument(node, "dim1")) if name != "t" else (0, -1)
        )
        axes[first], axes[second] = axes[second], axes[first]
    elif name not in _IDLE_IF_SAME:
        return False
    moved = [axis for axis in axes if before[axis] != 1]
    return moved == sorted(moved)


def is_elementwise(node: fx.Node) -> bool:
    name = aten_name(node)
    if name == "batch_norm":
        return not _argument(node, "training")
    return name in _ELEMENTWISE or torch.Tag.pointwise in getattr(node.target, "tags", ())


def mutation_order(graph: fx.Graph) -> dict[fx.Node, list[fx.Node]] | None:
    """For each node that writes to an operand, the readers that must come before it.

    Keys too are the nodes whose results are written to, and those that read such a result into
    memory of their own. Returns None if a write can be seen other than through its result: then
    the graph's edges do not tell where its data flow.
    """
    positions = {node: position for position, node in enumerate(graph.nodes)}
    roots: dict[fx.Node, fx.Node] = {}
    aliases: dict[fx.Node, list[fx.Node]] = defaultdict(list)  # by root, since its last write
    order: dict[fx.Node, list[fx.Node]] = {}
    for node in graph.nodes:
        if node.op == "get_attr":
            body = operator.attrgetter(node.target)(graph.owning_module)
            if isinstance(body, fx.GraphModule) and mutation_order(body.graph) is None:
                return None
        roots[node] = roots[node.args[0]] if node.target is operator.getitem else node
        for parameter, value in _arguments(node):
            # Dropout returns its operand outside training, though its schema does not say so.
            if parameter.alias_info is None and not (
                aten_name(node) in _DROPOUTS and parameter.name == "input"
            ):
                continue
            if not parameter.is_write or aten_name(node) == "detach":  # which changes no data
                roots[node] = roots[value] if isinstance(value, fx.Node) else roots[node]
                continue
            if not isinstance(value, fx.Node) or roots[value].op != "call_function":
                return None
            roots[node] = roots[value]
            readers = [user for alias in aliases.pop(roots[node], ()) for user in alias.users]
            if any(positions[reader] > positions[node] for reader in readers):
                return None
            order.setdefault(node, []).extend(reader for reader in readers if reader is not node)
            for owner in roots[node], *(reader for reader in readers if roots[reader] is reader):
                order.setdefault(owner, [])
        aliases[roots[node]].append(node)
    return order
