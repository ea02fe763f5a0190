"""What the planner holds of TensorFlow Lite Micro's kernels, checked by running them."""

import pytest

pytest.importorskip("tflite")
pytest.importorskip("tflite_micro")

from test_plan_tflite import planned
from tflite_models import Builder, schema

from mempool._planning.runtimes.tflite_kernels import IN_PLACE_OPS, VIEWS

SHAPE = (1, 5, 7, 9)
BINARY = {
    "ADD": "Add",
    "MAXIMUM": None,
    "MINIMUM": None,
    "MUL": "Mul",
    "SQUARED_DIFFERENCE": None,
    "SUB": "Sub",
}
UNSUPPORTED = {("QUANTIZE", "float32"), ("HARD_SWISH", "int16"), ("EXPAND_DIMS", "int16")}
RESULT_SCALES = {
    ("LOGISTIC", "int8"): {"scale": 1 / 256, "zero": -128},
    ("TANH", "int8"): {"scale": 1 / 128},
    ("LOGISTIC", "int16"): {"scale": 2**-15},
    ("TANH", "int16"): {"scale": 2**-15},
}


def cases():
    for name in sorted(IN_PLACE_OPS | VIEWS):
        for dtype in ("float32", "int8", "int16"):
            if (name, dtype) not in UNSUPPORTED:
                yield name, dtype


@pytest.mark.parametrize(("name", "dtype"), list(cases()))
def test_each_listed_operator_works_over_its_operand(tmp_path, name, dtype):
    scale = 2**-12 if dtype == "int16" else 0.05
    others = [SHAPE, (9,), (1, 5, 1, 1), (1,)] if name in BINARY else [None]
    ways = [(other, place) for other in others for place in range(1 + bool(other))]
    for other, place in ways:
        model = Builder()
        x = model.input(SHAPE, dtype, scale)
        operands, shape, options, fields = [x], SHAPE, BINARY.get(name), {}
        if other:
            operands.insert(1 - place, model.weights(other, dtype, scale))
        elif name == "LEAKY_RELU":
            options, fields = "LeakyRelu", {"alpha": 0.1}
        elif name == "SQUEEZE":
            shape, options = SHAPE[1:], "Squeeze"
        elif name == "EXPAND_DIMS":
            operands, shape = [x, model.constant([0])], (1, *SHAPE)
        changed = scale if name in {"MAXIMUM", "MINIMUM", "RELU6", *VIEWS} else 2 * scale
        result = model.tensor(shape, dtype, **RESULT_SCALES.get((name, dtype), {"scale": changed}))
        data = model.finish(model.apply(name, operands, result, options, **fields))
        plan = planned(tmp_path, data)
        assert plan.offsets == [0, 0] and plan.to_tflite() != data
    if name in IN_PLACE_OPS:
        assert len(set(planned(tmp_path, data, not_in_place=name).offsets)) == 2


def transposed_convolution(model, dtype):
    shape = (1, 10, 14, 3)
    kernel = model.weights((3, 2, 2, 9), "float32" if dtype == "float32" else "int8")
    inputs = [model.constant(shape), kernel, model.input(SHAPE, dtype)]
    result = model.tensor(shape, dtype)
    return model.apply("TRANSPOSE_CONV", inputs, result, "TransposeConv", strideW=2, strideH=2)


def reduction(name):
    def build(model, dtype):
        inputs = [model.input(SHAPE, dtype), model.constant([1, 2])]
        return model.apply(name, inputs, model.tensor((1, 9), dtype), "Reducer")

    return build


def many_sums(model, dtype):
    inputs = [model.input(SHAPE, dtype) for _ in range(3)]
    return model.apply("ADD_N", inputs, model.tensor(SHAPE, dtype))


def mirrored(model, dtype):
    inputs = [model.input((4, 4), dtype), model.constant([[1, 1], [1, 1]])]
    return model.apply("MIRROR_PAD", inputs, model.tensor((6, 6), dtype), "MirrorPad")


def narrow_weights(model, dtype):
    result = model.dense(model.input((2, 40), dtype), 30, dtype)
    model.graph.tensors[1].type = schema.TensorType.INT4
    return result


def lstm(model, dtype):
    inputs = [model.input((2, 3, 5)), *[-1] * 23]
    inputs[1:9] = [model.weights((6, width), dtype) for width in [5] * 4 + [6] * 4]
    inputs[12:16] = [model.weights((6,), dtype) for _ in range(4)]
    inputs[18:20] = [model.tensor((2, 6), isVariable=True) for _ in range(2)]
    name, options = "UNIDIRECTIONAL_SEQUENCE_LSTM", "UnidirectionalSequenceLSTM"
    return model.apply(name, inputs, model.tensor((2, 3, 6)), options, fusedActivationFunction=4)


@pytest.mark.parametrize(
    ("build", "dtype"),
    [
        *((transposed_convolution, dtype) for dtype in ("int8", "int16")),
        *((reduction(name), "int8") for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")),
        (reduction("MEAN"), "float32"),
        (reduction("REDUCE_ALL"), "bool"),
        (many_sums, "float32"),
        (mirrored, "int8"),
        (narrow_weights, "int8"),
        (lstm, "float32"),
    ],
)
def test_scratch_is_what_the_kernel_asks_for(tmp_path, build, dtype):
    model = Builder()
    plan = planned(tmp_path, model.finish(build(model, dtype)))
    assert any(name.endswith("/scratch") for name in plan.names)
