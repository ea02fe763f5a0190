"""`mempool plan` on .tflite models, judged by TensorFlow Lite Micro's own interpreter."""

import json
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest

import mempool
from mempool._cli.plan import main

pytest.importorskip("tflite")
pytest.importorskip("tflite_micro")

import tflite_models
from tflite_models import (
    Builder,
    outputs_of,
    planned_bytes,
    schema,
    unpacked,
)

# Largest first, the runtime puts the first and the last at the bottom, and strands the third.
AWKWARD = (96, 64, 64, 96)


def chain(model, x, dtype="float32", widths=AWKWARD[1:]):
    for width in widths:
        x = model.dense(x, width, dtype)
    return x


def awkward(dtype="float32"):
    model = Builder()
    return model, chain(model, model.input((32, AWKWARD[0]), dtype), dtype)


def finished(dtype="float32"):
    model, result = awkward(dtype)
    return model.finish(result)


def planned(folder, data, **options):
    """Checks what holds of every plan."""
    (folder / "model.tflite").write_bytes(data)
    plan = mempool.plan_model(folder / "model.tflite", threads=1, time_limit=0.1, **options)
    new = plan.to_tflite()
    assert planned_bytes(new) == plan.size
    assert planned_bytes(data) - plan.size == plan.savings["offline plan"] >= 0
    assert outputs_of(new) == outputs_of(data)
    return plan


def plain(value):
    if isinstance(value, list | np.ndarray):
        return [plain(item) for item in value]
    return {k: plain(v) for k, v in vars(value).items()} if hasattr(value, "__dict__") else value


@pytest.mark.parametrize(("dtype", "saved"), [("int8", 2048), ("float32", 8192)])
def test_the_interpreter_accepts_a_smaller_arena(tmp_path, capsys, dtype, saved):
    source, out = tmp_path / "model.tflite", tmp_path / "planned.tflite"
    source.write_bytes(finished(dtype))
    assert main([str(source), "-o", str(out), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["savings"] == {"offline plan": saved}
    command = [sys.executable, tflite_models.__file__, source, out]
    before, after = map(int, subprocess.check_output(command).split())
    assert before - after == saved
    outputs = outputs_of(out.read_bytes(), after)
    assert outputs == outputs_of(source.read_bytes()) and len(set(outputs)) == len(outputs)


def test_apart_from_the_plan_the_model_is_unchanged(tmp_path):
    model, result = awkward()
    model.model.description = "mine"
    model.model.signatureDefs = [schema.SignatureDefT()]
    model.note("min_runtime_version", b"1.5.0")
    data = model.finish(result)
    new = planned(tmp_path, data).to_tflite()
    assert new.index(data) % 64 == 0
    found = unpacked(new)
    entry, words = found.metadata.pop(), found.buffers.pop().data.view("<i4")
    assert (entry.name, entry.buffer) == (b"OfflineMemoryAllocation", len(found.buffers))
    assert list(words[:3]) == [1, 0, 7] and list(words[4::2]) == [-1] * 3
    assert plain(found) == plain(unpacked(data))


def test_a_model_that_gains_nothing_is_copied(tmp_path, capsys):
    model = Builder()
    (tmp_path / "a.tflite").write_bytes(model.finish(model.dense(model.input((1, 8)), 8)))
    assert main([str(tmp_path / "a.tflite"), "-o", str(tmp_path / "b.tflite")]) == 0
    assert "needs the same arena" in capsys.readouterr().err
    assert (tmp_path / "a.tflite").read_bytes() == (tmp_path / "b.tflite").read_bytes()


def test_a_models_own_plan_is_replaced_only_by_a_smaller_one(tmp_path):
    model, result = awkward()
    model.plan([0, -1, 20000 * 16, -1, -1, -1, 1024 * 16])
    best = planned(tmp_path, model.finish(result))
    assert best.size == 160 * 32 * 4
    assert len(unpacked(best.to_tflite()).metadata) == 1
    assert planned(tmp_path, best.to_tflite()).to_tflite() == best.to_tflite()


def test_a_plan_from_before_an_edit_is_replaced_even_without_a_gain(tmp_path):
    model = Builder()
    result = model.dense(model.input((1, 8)), 8)
    sound = model.finish(result)
    model.plan([0, 16])
    (tmp_path / "stale.tflite").write_bytes(model.finish(result))
    assert outputs_of(mempool.plan_model(tmp_path / "stale.tflite").to_tflite()) == outputs_of(
        sound
    )


def test_a_model_with_a_custom_operator_is_left_as_it_is(tmp_path):
    model, result = awkward()
    data = model.finish(model.apply("ethos-u", [result], model.tensor((4,))))
    (tmp_path / "model.tflite").write_bytes(data)
    with pytest.warns(UserWarning, match="custom operator"):
        assert mempool.plan_model(tmp_path / "model.tflite").to_tflite() == data


def remembering(model, x):
    """An SVDF, which has a variable tensor and scratch."""
    rows, width = model.graph.tensors[x].shape
    state = model.tensor((rows, 8 * 4), isVariable=True)
    inputs = [x, *(model.weights(shape, "float32") for shape in ((8, width), (8, 4), (8,))), state]
    return model.apply("SVDF", inputs, model.tensor((rows, 8)), "SVDF", rank=1)


def test_variable_tensors_keep_their_state(tmp_path):
    model, result = awkward()
    plan = planned(tmp_path, model.finish(remembering(model, result)))
    assert plan.savings["offline plan"] and plan.left_out_bytes == 32 * 32 * 4

    model.plan([-1] * 7 + [1 << 16] + [-1] * 4)
    (tmp_path / "own.tflite").write_bytes(model.finish(11))
    with pytest.warns(UserWarning, match="places variable tensors"):
        assert not mempool.plan_model(tmp_path / "own.tflite").savings["offline plan"]


def test_branches_that_are_called_twice_and_have_state(tmp_path):
    model = Builder()
    flag, x = model.input((1,), "bool"), model.input((32, 96))
    for branches in ((1, 2), (2, 1)):
        fields = dict(zip(("thenSubgraphIndex", "elseSubgraphIndex"), branches, strict=True))
        chosen = model.apply("IF", [flag, x], model.tensor((32, 8)), "If", **fields)
        x = chain(model, chosen, widths=(96,))
    model.graph.outputs = [chain(model, x, widths=(960, 640, 640, 960))]
    model.begin()
    model.graph.outputs = [remembering(model, model.input((32, 96)))]
    model.begin()
    inner = model.dense(model.input((32, 96)), 8)
    total = model.apply("ADD", [inner, inner], model.tensor((32, 8)), "Add")
    assert planned(tmp_path, model.finish(total)).savings["offline plan"]


def test_a_subgraph_that_nothing_calls(tmp_path):
    model, result = awkward()
    model.graph.outputs = [result]
    model.begin()
    assert planned(tmp_path, model.finish(model.dense(model.input((2, 8)), 8))).size == 20480


def test_a_loop(tmp_path):
    def carried(make):
        return [make((1,), "int32"), make((32, 96))]

    model = Builder()
    inputs = [model.constant([0]), model.input((32, 96))]
    fields = {"condSubgraphIndex": 1, "bodySubgraphIndex": 2}
    model.graph.outputs = model.apply("WHILE", inputs, carried(model.tensor), "While", **fields)
    model.begin()
    turn, _ = carried(model.input)
    going = model.apply("LESS", [turn, model.constant([3])], model.tensor((1,), "bool"))
    model.graph.outputs = [going]
    model.begin()
    turn, x = carried(model.input)
    turn = model.apply("ADD", [turn, model.constant([1])], model.tensor((1,), "int32"), "Add")
    assert planned(tmp_path, model.finish(turn, chain(model, x))).savings["offline plan"]


def random_model(seed):
    choose, model = random.Random(seed), Builder()
    dtype = choose.choice(["float32", "int8"])
    values = [model.input((4, 32), dtype)]
    for _ in range(14):
        x = choose.choice(values[-3:])
        shape = model.graph.tensors[x].shape
        kind = choose.choice(["dense", "dense", "ADD", "RELU", "RESHAPE", "MEAN", "GATHER"])
        if kind == "dense":
            values.append(model.dense(x, choose.choice([8, 20, 32, 48]), dtype))
            continue
        operands, options, fields = [x], None, {}
        if kind == "ADD":
            alike = [each for each in values if model.graph.tensors[each].shape == shape]
            operands, options = [x, choose.choice(alike)], "Add"
        elif kind == "RESHAPE":
            shape = shape[::-1]
        elif kind == "MEAN":
            operands, options, fields = [x, model.constant([0])], "Reducer", {"keepDims": True}
            shape = [1, shape[1]]
        elif kind == "GATHER":
            operands, options, shape = [x, model.constant([0] * 6)], "Gather", [6, shape[1]]
        values.append(model.apply(kind, operands, model.tensor(shape, dtype), options, **fields))
    return model.finish(*{values[-1], choose.choice(values[1:])})


def test_random_models(tmp_path):
    shares = ("none", "views", "in-place")
    plans = [planned(tmp_path, random_model(seed), share=shares[seed % 3]) for seed in range(45)]
    assert sum(plan.savings["offline plan"] > 0 for plan in plans) > 10


def test_a_shape_that_the_kernel_works_out_is_given_its_room(tmp_path):
    model, x = awkward()
    picked = model.apply("GATHER", [x, model.constant([1] * 8)], model.tensor((1, 1)), "Gather")
    flat = model.apply("RESHAPE", [x], model.tensor((-1,)))
    rows = model.apply("RESHAPE", [flat], model.tensor((32, 96)))
    data = model.finish(model.apply("RESHAPE", [picked], model.tensor((8, 96))), rows)
    (tmp_path / "model.tflite").write_bytes(data)
    plan = mempool.plan_model(tmp_path / "model.tflite", share="none")
    assert plan.size_of(f"t0.{flat}") == 32 * 96 * 4
    new = mempool.plan_model(tmp_path / "model.tflite").to_tflite()
    assert new != data and outputs_of(new) == outputs_of(data)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda data: b"", [], "not a TensorFlow Lite model: it is empty"),
        (lambda data: b"version https://git-lfs", [], "git lfs pull"),
        (lambda data: data[:-40], [], "model.tflite: the model is cut short or damaged"),
        (lambda data: data[:20], [], "cut short or damaged"),
        (bytes, ["--reorder"], "keeps its shapes and order"),
        (bytes, ["--not-in-place", "ADDD"], "the nearest is 'ADD'"),
        (bytes, ["--alignment", "64"], "aligned to 16"),
    ],
)
def test_bad_input_is_named(tmp_path, capsys, change, options, message):
    (tmp_path / "model.tflite").write_bytes(change(finished()))
    assert main([str(tmp_path / "model.tflite"), "-o", str(tmp_path / "o.tflite"), *options]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "o.tflite").exists()


def test_a_subgraph_that_calls_itself_is_refused(tmp_path):
    model = Builder()
    model.apply("CALL_ONCE", [], [], "CallOnce", initSubgraphIndex=0)
    (tmp_path / "model.tflite").write_bytes(model.finish())
    with pytest.raises(ValueError, match="subgraph 0 calls itself"):
        mempool.plan_model(tmp_path / "model.tflite")


def test_a_damaged_file_gets_a_plan_or_a_message(tmp_path):
    model = Builder()
    x = chain(model, model.input((2, 12)), widths=(8, 8, 12))
    sound, choose = model.finish(remembering(model, x)), random.Random(0)
    path, statuses = tmp_path / "model.tflite", set()
    for _ in range(150):
        data = bytearray(sound)
        for _ in range(4):
            data[choose.randrange(len(data))] = choose.choice([0, 1, 2, 7, 127, 255])
        path.write_bytes(data)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                statuses.add(bool(mempool.plan_model(path, time_limit=0).to_tflite()))
            except ValueError as error:
                statuses.add(str(error).partition(":")[0])
    assert statuses == {True, str(path)}
