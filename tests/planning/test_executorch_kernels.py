"""Runs each operator of `IN_PLACE_OPS` in ExecuTorch with its result over its operand."""

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("executorch.exir")

from executorch.exir.memory_planning import get_node_tensor_specs  # noqa: E402
from executorch.exir.passes import MemoryPlanningPass  # noqa: E402
from executorch_programs import Lowered, assert_same, edge_of, module_of  # noqa: E402

from mempool._planning.runtimes.executorch_kernels import operator_name  # noqa: E402
from mempool.executorch import IN_PLACE_OPS, planning_pass  # noqa: E402

aten, functional = torch.ops.aten, torch.nn.functional
# Rows are long enough for the vectorized kernels, and leave them a remainder.
SHAPE = (1, 4, 3, 261)
UNARY = "abs cos erf exp log neg reciprocal relu rsqrt sigmoid sin sqrt tanh".split()  # noqa: SIM905


def cases():
    """Each is a type, and a function of the operand to overwrite and of others of its type."""
    for name in UNARY:
        yield torch.float32, lambda x, _, name=name: getattr(torch, name)(x)
    for function in (
        *(functional.elu, functional.gelu, functional.hardtanh, functional.leaky_relu),
        lambda x: functional.gelu(x, approximate="tanh"),
        *(lambda x: x.clamp(-0.5, 0.5), lambda x: x**3, lambda x: 2**x, lambda x: x * x),
        *(lambda x: aten.add.Scalar(x, 2), lambda x: aten.mul.Scalar(x, 2)),
        *(lambda x: aten.sub.Scalar(x, 2), lambda x: aten.div.Scalar(x, 2)),
        *(lambda x: x.softmax(-1), lambda x: x.softmax(1)),
        *(lambda x: x.log_softmax(-1), lambda x: x.log_softmax(1)),
        *(lambda x: functional.layer_norm(x, SHAPE[-1:]), lambda x: functional.group_norm(x, 2)),
        *(lambda x: x.unsqueeze(2), lambda x: x.squeeze(0), lambda x: x.view(12, -1)),
        *(lambda x: x.permute(1, 2, 0, 3), lambda x: x.expand(1, *SHAPE)),
        *(aten.alias_copy, torch.clone),
    ):
        yield torch.float32, lambda x, _, function=function: function(x)
    for function in (
        lambda x, o: functional.layer_norm(x, SHAPE[-1:], o["row"], o["row"]),
        lambda x, o: functional.batch_norm(x, o["channels"], o["channels"]),
        lambda x, o: aten.index_put(x, [None, None, o["index"]], o["row"]),
        lambda x, o: aten.index_put(x, [None, None, o["index"]], o["row"], True),
        lambda x, o: aten.slice_scatter(x, o["slab"], 2, 1, 2),
        lambda x, o: torch.cat([x, o["whole"]], 1),
        lambda x, o: torch.where(o["mask"], x, o["whole"]),
        lambda x, o: torch.where(o["mask"], o["row"], x),
        lambda x, o: torch.clamp(o["whole"], x),
        lambda x, o: torch.div(x, o["whole"], rounding_mode="floor"),
        lambda x, o: torch.sub(o["row"], x, alpha=3),
    ):
        yield torch.float32, function
    # The fast kernels have a path for each way to broadcast, and leave other types to the plain.
    binary = [(torch.float32, "add sub mul div", ("whole", "row", "slab", "one"))]
    binary += [(torch.float32, "maximum minimum pow", ("whole",))]
    binary += [(torch.int64, "add mul bitwise_and bitwise_or", ("row",))]
    binary += [(torch.float16, "add sub mul div", ("row",))]
    binary += [(torch.bool, "logical_and logical_or", ("whole",))]
    for dtype, names, others in binary:
        for function in (getattr(torch, name) for name in names.split()):
            for other in others:
                yield dtype, lambda x, o, f=function, other=other: f(x, o[other])
                yield dtype, lambda x, o, f=function, other=other: f(o[other], x)
    for function in (torch.logical_not, torch.bitwise_not):
        yield torch.bool, lambda x, _, function=function: function(x)
    for function in (functional.gelu, torch.sigmoid, lambda x: x.softmax(-1)):
        yield torch.bfloat16, lambda x, _, function=function: function(x)


def sample(shape, dtype):
    values = torch.randn(shape)
    return values > 0 if dtype == torch.bool else (values * 3).to(dtype)


def test_each_listed_operator_works_over_its_operand():
    torch.manual_seed(0)
    dtypes, functions = zip(*cases(), strict=True)
    shapes = {"whole": SHAPE, "row": SHAPE[-1:], "slab": (1, 4, 1, 261), "one": (1,)}
    common = {"index": torch.tensor([2]), "mask": sample(SHAPE, torch.bool)}
    common["channels"] = torch.rand(4)
    others = {
        dtype: {**common, **{name: sample(shape, dtype) for name, shape in shapes.items()}}
        for dtype in dict.fromkeys(dtypes)
    }

    def forward(self, *operands):
        return [f(x, others[x.dtype]) for f, x in zip(functions, operands, strict=True)]

    inputs = tuple(sample(SHAPE, dtype) for dtype in dtypes)
    edge = edge_of(torch.export.export(module_of(forward), inputs))
    ours = Lowered(edge, planning_pass())
    assert_same(ours(*inputs), Lowered(edge, MemoryPlanningPass())(*inputs))

    program, overwriting = ours.manager.exported_program(), set()
    for node in program.graph.find_nodes(op="placeholder"):
        if node.name in program.graph_signature.user_inputs:
            (user,) = node.users
            assert get_node_tensor_specs(user)[0].mem_offset == node.meta["spec"].mem_offset, user
            overwriting.add(operator_name(user))
    assert overwriting == IN_PLACE_OPS
