"""Finds the nodes of a functional program that stand for writes to a buffer or an input."""

from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from mempool._planning.models.torch_operators import aten_name, is_elementwise

# These return their first operand with some elements changed.
_UPDATES = {
    *("copy", "fill", "index_add", "index_copy", "index_fill", "index_put", "masked_scatter"),
    *("scatter", "scatter_add", "select_scatter", "slice_scatter"),
}


def written_back(program: ExportedProgram) -> dict[fx.Node, list[fx.Node]]:
    """For each input that is written, the nodes that can change it where it lies, in order.

    Without any, its new value is computed elsewhere, and copied when the program ends.
    """
    signature = program.graph_signature
    placeholders = program.graph.find_nodes(op="placeholder")
    inputs = {
        (spec.kind == InputKind.USER_INPUT, spec.target or spec.arg.name): node
        for spec, node in zip(signature.input_specs, placeholders, strict=True)
    }
    positions = {node: position for position, node in enumerate(program.graph.nodes)}
    updates = {}
    for spec, result in zip(
        signature.output_specs, program.graph.output_node().args[0], strict=True
    ):
        if spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.USER_INPUT_MUTATION):
            target = inputs[spec.kind == OutputKind.USER_INPUT_MUTATION, spec.target]
            chain = []
            while result is not target and _replaces_first_operand(result, positions):
                chain.append(result)
                result = result.args[0]
            updates[target] = chain[::-1] if result is target else []
    return updates


def _replaces_first_operand(node: fx.Node, positions: dict[fx.Node, int]) -> bool:
    old = node.args[0] if node.args else None
    if not isinstance(old, fx.Node) or max(old.users, key=positions.__getitem__) is not node:
        return False
    others: list[fx.Node] = []
    fx.node.map_arg((node.args[1:], node.kwargs), others.append)
    if not is_elementwise(node) and (aten_name(node) not in _UPDATES or old in others):
        return False
    before, after = (
        (getattr(example, "dtype", None), str(getattr(example, "shape", None)))
        for example in (old.meta.get("val"), node.meta.get("val"))
    )
    return before == after
