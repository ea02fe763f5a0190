"""What the planner holds of ONNX Runtime's kernels, checked by running them."""

import numpy as np
import pytest

import mempool

onnx = pytest.importorskip("onnx")
pytest.importorskip("onnxruntime")

from onnx_arena import session_for  # noqa: E402

from mempool._planning.models.onnx_graph import IN_PLACE_OPS  # noqa: E402

HEADER = '<ir_version: 10, opset_import: ["" : {}, "com.microsoft" : 1]>\n'
# Long enough for kernels that work in blocks, and leaves them a remainder.
SHAPE = (2, 3, 4099)
TYPES = {"float": np.float32, "int32": np.int32, "uint8": np.uint8, "int8": np.int8, "bool": bool}
CONSTANTS = "<float s = {0.05}, uint8 z = {9}, int32 i = {1}, float[3] c = {1, 2, 3}>"
BINARY = {
    "float": "Add Div Max Mean Min Mul Pow PRelu Sub Sum",
    "int32": "BitwiseAnd BitwiseOr BitwiseXor",
    "bool": "And Or Xor",
}
COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
# The operands' type, the result's, and the node. The others take one float.
NODES = {
    **{op: (kind, kind, f"{op}(a, b)") for kind, ops in BINARY.items() for op in ops.split()},
    **{op: ("int8", "bool", f"{op}(a, b)") for op in COMPARISONS},
    "BatchNormalization": ("float", "float", "BatchNormalization(a, c, c, c, c)"),
    "BitShift": ("uint8", "uint8", 'BitShift<direction = "RIGHT">(a, b)'),
    "BitwiseNot": ("int32", "int32", "BitwiseNot(a)"),
    "Cast": ("float", "int32", "Cast<to = 6>(a)"),
    "CastLike": ("float", "int32", "CastLike(a, i)"),
    "Clip": ("float", "float", "Clip(a, s)"),
    "DequantizeLinear": ("int32", "float", "DequantizeLinear(a, s)"),
    "FastGelu": ("float", "float", "com.microsoft.FastGelu(a)"),
    "Mod": ("float", "float", "Mod<fmod = 1>(a, b)"),
    "Not": ("bool", "bool", "Not(a)"),
    "QLinearAdd": ("uint8", "uint8", "com.microsoft.QLinearAdd(a, s, z, b, s, z, s, z)"),
    "QLinearMul": ("uint8", "uint8", "com.microsoft.QLinearMul(a, s, z, b, s, z, s, z)"),
    "QLinearLeakyRelu": ("uint8", "uint8", "com.microsoft.QLinearLeakyRelu(a, s, z, s, z)"),
    "QLinearSigmoid": ("uint8", "uint8", "com.microsoft.QLinearSigmoid(a, s, z, s, z)"),
    "Where": ("float", "float", "Where(m, a, b)"),
}


def parsed(text, opset=22):
    return onnx.parser.parse_model(HEADER.format(opset) + text)


def works_in_place(operator):
    kind, result, node = NODES.get(operator, ("float", "float", f"{operator}(a)"))
    inputs = f"{kind}[?, ?, ?] a, {kind}[?, ?, ?] b, bool[?, ?, ?] m"
    text = f"g ({inputs}) => ({result}[?, ?, ?] y) {CONSTANTS} {{ y = {node} }}"
    session = session_for(parsed(text, 24 if operator == "Swish" else 21))
    draw, verdicts = np.random.default_rng(0), []
    ways = [("a", SHAPE, SHAPE), ("a", SHAPE, (1, 3, 1))]
    ways += [("b", SHAPE, SHAPE), ("b", (1, 1, SHAPE[2]), SHAPE)] if ", b" in node else []
    for replaced, *shapes in ways:
        feeds = {"m": draw.random(SHAPE) > 0.5}
        for name, shape in zip("ab", shapes, strict=True):
            values = draw.uniform(-2, 2, shape) if kind == "float" else draw.integers(0, 7, shape)
            feeds[name] = (values % 2 if kind == "bool" else values).astype(TYPES[kind])
        (expected,) = session.run(None, feeds)
        binding, memory = session.io_binding(), feeds[replaced]
        for name, array in feeds.items():
            binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        binding.bind_output("y", "cpu", 0, expected.dtype.type, SHAPE, memory.ctypes.data)
        session.run_with_iobinding(binding)
        verdicts.append(memory.tobytes() == expected.tobytes())
    return all(verdicts)


@pytest.mark.parametrize("operator", sorted(IN_PLACE_OPS))
def test_each_listed_operator_works_over_its_operand(operator):
    assert works_in_place(operator)


def test_the_check_can_fail():
    assert not works_in_place("FastGelu")


def assert_room(model, **feeds):
    (written,) = session_for(model).run(None, feeds)
    planned = mempool.plan_model(model, time_limit=0).size_of("y")
    assert written.nbytes <= planned, onnx.printer.to_text(model)
    return planned - written.nbytes


@pytest.mark.parametrize(("length", "scale"), [(640, 0.7), (100, 0.35), (300, 0.9), (100, 2.3)])
@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (19, "Resize(x, , all)"),
        (19, "Resize<axes = [-1]>(x, , last)"),
        (10, "Resize(x, all)"),
        (7, "Upsample<scales = [1.0, 1.0, 1.0, {}]>(x)"),
    ],
)
def test_a_resized_value_and_what_follows_have_room(length, scale, opset, node):
    scale += opset == 7 and scale < 1
    constants = f"<float[4] all = {{1, 1, 1, {scale}}}, float[1] last = {{{scale}}}>"
    nodes = f"r = {node.format(scale)}  y = Relu(r)"
    text = f"g (float[1, 1, 2, {length}] x) => (float[?, ?, ?, ?] y) {constants} {{ {nodes} }}"
    assert assert_room(parsed(text, opset), x=np.ones((1, 1, 2, length), "f4")) == 0


def test_other_operators_that_round():
    nodes = [
        "y = Slice(x, start, end, axis, back)",
        "r = Range(low, high, step)  total = ReduceSum(x)  y = Add(r, total)",
        *(
            f"y = {pool}<ceil_mode = 1, pads = [1, 1], kernel_shape = [{k}], strides = [{s}]>(x)"
            for pool in ("MaxPool", "AveragePool", "LpPool")
            for k, s in ((2, 2), (2, 3), (3, 4))
        ),
    ]
    constants = """<int64[1] start = {9}, int64[1] end = {9223372036854775807}, int64[1] axis = {2},
        int64[1] back = {-2}, float low = {0.3}, float high = {4.9}, float step = {0.1}>"""
    for node in nodes:
        text = f"g (float[1, 1, 11] x) => (float[?, ?, ?] y) {constants} {{ {node} }}"
        assert_room(parsed(text, 19), x=np.ones((1, 1, 11), "f4"))


SELECTIONS = """g (float[6] x, float[6] w) => (float[?] y)
    <float zero = {{0}}, int64 first = {{0}}, int64 one = {{1}}, int64[1] six = {{6}},
     int64[1] start = {{0}}, int64[1] back = {{-3}}, int64[1] two = {{2}}> {{
    mask = Greater(x, zero)  found = NonZero(mask)  at = Transpose(found)
    picked = GatherND(w, at)  count = Shape(picked)  n = Gather(count, first)  {}
}}"""


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Concat<axis = 0>(picked, picked)",
        "steps = Range(first, n, one)  y = Cast<to = 1>(steps)",
        "twice = Mul(count, two)  y = ConstantOfShape(twice)",
        "y = Slice(w, start, count)",
        "y = Slice(w, count, six)",
        "y = Slice(picked, back, two)",
        "y = Compress(w, mask)",
        "y = Unique(x)",
        "y, places = TopK(w, count)",
    ],
)
def test_obvious_bounds_hold_for_all_data(nodes):
    model, w = parsed(SELECTIONS.format(nodes)), np.ones(6, "f4")
    spare = [assert_room(model, x=np.arange(6, dtype="f4") - n + 1, w=w) for n in range(6)]
    assert min(spare) <= 16


@pytest.mark.parametrize(
    "nodes",
    [
        "rest = Sub(six, count)  y = ConstantOfShape(rest)",
        "share = Div(six, count)  y = ConstantOfShape(share)",
        "steps = Range(n, one, one)  y = Cast<to = 1>(steps)",
    ],
)
def test_what_grows_as_a_selection_shrinks_gets_no_bound(nodes):
    with pytest.raises(ValueError, match="the size is unknown"):
        mempool.plan_model(parsed(SELECTIONS.format(nodes)))
