"""`mempool plan` on ONNX models."""

import csv
import json
import random
from pathlib import Path

import numpy as np
import pytest

import mempool
from mempool._cli.plan import main

onnx = pytest.importorskip("onnx")

HEADER = '<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1, "mine" : 1]>\n'
BATCHED = "g (float[batch, 4] x) => (float[batch, 4] z) { y = Relu(x) \n z = Add(x, y) }"


def save(folder: Path, text: str) -> str:
    onnx.save(onnx.parser.parse_model(HEADER + text), folder / "model.onnx")
    return str(folder / "model.onnx")


def lifetimes(folder: Path, model: str, *options: str) -> dict[str, tuple[int, ...]]:
    assert main([model, "-o", str(folder / "out.csv"), "--time-limit", "0", *options]) == 0
    with open(folder / "out.csv") as file:
        return {row[0]: tuple(map(int, row[1:4])) for row in list(csv.reader(file))[1:]}


def test_symbolic_sizes_are_fixed(tmp_path: Path) -> None:
    found = lifetimes(tmp_path, save(tmp_path, BATCHED), "--dim", "batch=8")
    assert found == {"x": (0, 2, 128), "y": (0, 2, 128), "z": (1, 2, 128)}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (BATCHED, [], "--dim batch=N"),
        (BATCHED, ["--dim", "bacth=8"], "no dimension 'bacth'; its symbolic ones: batch"),
        (BATCHED, ["--dim", "batch"], "such as batch=8"),
        ("g (int64[1] x) => (float[?] y) { y = ConstantOfShape(x) }", [], "--dim y:0=N"),
    ],
)
def test_unknown_sizes_are_named(
    tmp_path: Path, capsys: pytest.CaptureFixture[str], text: str, options: list[str], message: str
) -> None:
    assert main([save(tmp_path, text), *options]) == 2
    assert message in capsys.readouterr().err


def test_values_used_in_nested_bodies_stay_alive(tmp_path: Path) -> None:
    text = """g (float[4] x, bool c, int64 n) => (float[4] out) {
        a = Relu(x)
        b = Neg(x)
        looped = Loop(n, c, x) <body = f (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
            on = Identity(go)
            w = If(go) <then_branch = t () => (float[4] p) { p = Add(v, a) },
                        else_branch = e () => (float[4] q) { q = Identity(b) }>
        }>
        out = Relu(looped)
    }"""
    found = lifetimes(tmp_path, save(tmp_path, text))
    assert (found["a"], found["b"], found["looped"]) == ((0, 3, 16), (1, 3, 16), (2, 4, 16))


def test_shapes_computed_in_the_graph_are_followed(tmp_path: Path) -> None:
    text = """g (float[n, 6] x) => (float[?, ?] z) <int64[2] two = {2, 2}> {
        shape = Shape(x)
        wide = Max(shape, two)
        half = Div(wide, two)
        y = ConstantOfShape(half)
        z = Relu(y)
    }"""
    assert lifetimes(tmp_path, save(tmp_path, text), "--dim", "n=8")["y"] == (3, 5, 4 * 3 * 4)


def test_external_weights_are_not_read(tmp_path: Path) -> None:
    model = onnx.parser.parse_model(
        HEADER + "g (float[2, 4] x) => (float[?, ?] y) { y = MatMul(x, w) }"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((4, 8), "f4"), "w"))
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    (tmp_path / "weights").unlink()
    assert lifetimes(tmp_path, str(path)) == {"x": (0, 1, 32), "y": (0, 1, 64)}


@pytest.mark.parametrize("data", [b"", b"id,lower,upper,size\n"])
def test_other_files_are_refused(
    tmp_path: Path, capsys: pytest.CaptureFixture[str], data: bytes
) -> None:
    (tmp_path / "model.onnx").write_bytes(data)
    assert main([str(tmp_path / "model.onnx")]) == 2
    assert "not an ONNX model" in capsys.readouterr().err


def planned(text, **options):
    return mempool.plan_model(onnx.parser.parse_model(HEADER + text), **options)


def test_values_are_aligned_to_their_elements():
    text = """g (int8[127] a, bool[3] b) => (int8[127] c, float[3] d, int64[3] e) {
        c = Neg(a)  d = Cast<to = 1>(b)  e = Cast<to = 7>(d)
    }"""
    for seed in range(4):
        plan = planned(text, seed=seed, time_limit=0)
        assert plan.offset_of("d") % 4 == plan.offset_of("e") % 8 == 0


def test_what_constants_alone_make_is_a_weight():
    plan = planned("""g (float[2, 64] x) => (float[2, 64] z) <int64[2] shape = {64, 64}> {
        w = ConstantOfShape(shape)  t = Transpose(w)  noise = RandomNormalLike(t)
        y = MatMul(x, t)  z = MatMul(y, noise)
    }""")
    assert plan.names == ["x", "noise", "y", "z"]
    assert plan.left_out_bytes == 2 * 64 * 64 * 4
    with pytest.raises(KeyError, match="'t' is not in the plan: it is a weight"):
        plan.offset_of("t")


@pytest.mark.parametrize(("kind", "size"), [("FLOAT6E2M3", 8), ("UINT4", 5), ("INT2", 3)])
def test_narrow_elements_are_packed(kind, size):
    if not hasattr(onnx.TensorProto, kind):
        pytest.skip("this ONNX lacks the type")
    value = onnx.helper.make_tensor_value_info("x", getattr(onnx.TensorProto, kind), [10])
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [value], [value]))
    assert mempool.plan_model(model).size == size


def test_sizes_that_depend_on_data():
    text = """g (float[4] x) => (float[?, ?] c, float[?] u) {
        n = NonZero(x)  t = Transpose(n)  c = Cast<to = 1>(t)  u = mine.Pick(x)
    }"""
    with pytest.raises(ValueError, match=r"(?s)'u', made by Pick.*--size u=BYTES"):
        planned(text)
    assert planned(text, sizes={"u": "1KiB"}).sizes == [16, 32, 32, 16, 1024]
    assert planned(text, sizes={"n": 16, "u": 8}).sizes == [16, 16, 16, 8, 8]
    assert planned(text, dims={"n:1": 3, "u:0": 2}).sizes == [16, 24, 24, 12, 8]
    with pytest.raises(ValueError, match="--size names 'm'"):
        planned(text, sizes={"m": 32})
    with pytest.raises(ValueError, match="gives 'x' 8 bytes, but it takes 16"):
        planned(text, sizes={"x": 8})


def test_only_the_first_unknown_size_is_told():
    nodes = " ".join(f"v{index + 1} = Relu(v{index})" for index in range(500))
    text = f"""g (int64 n) => (int64[?] v500) <int64 one = {{1}}> {{
        v0 = Range(one, n, one)  {nodes}
    }}"""
    with pytest.raises(ValueError) as caught:
        planned(text)
    assert str(caught.value).splitlines() == [
        "the size is unknown of 'v0', made by Range: its shape is (?)",
        "  give its length with --dim v0:0=N",
        "  or bound it with --size v0=BYTES",
        "  500 later values lack a size too, and may then get one",
    ]
    assert planned(text, dims={"v0:0": 10}).size == 160


@pytest.mark.parametrize(("declared", "rows"), [("1, 4", 4), ("2, 9", 3)])
def test_a_declared_length_counts_if_it_is_only_rounded_up(declared, rows):
    nodes = "<float[2] s = {1, 0.5}> { y = Resize(x, , s) }"
    assert planned(f"g (float[1, 7] x) => (float[{declared}] y) {nodes}").size_of("y") == 4 * rows


def test_the_known_lengths_of_an_open_shape_are_followed():
    text = """g (float[4, 5] x) => (float[?] z) <int64[1] first = {0}> {
        n = NonZero(x)  shape = Shape(n)  rank = Gather(shape, first)  z = ConstantOfShape(rank)
    }"""
    assert planned(text, sizes={"n": 320}).size_of("z") == 8


def test_onnx_runtimes_own_operators():
    pytest.importorskip("onnxruntime")
    text = """g (float[5, 2, 8] x, int8[1, 8, 12] w, int8[1, 3, 12] r, float[1] s, int8[1] z,
                 float[8] gamma) => (float[?, ?, ?, ?] out) {
        a = SimplifiedLayerNormalization(x, gamma)
        b, , , sum = com.microsoft.SkipLayerNormalization(a, x, gamma, gamma)
        c = Add(b, sum)
        y, h = com.microsoft.DynamicQuantizeLSTM<hidden_size = 3>(c, w, r, , , , , , s, z, s, z)
        out = Relu(y)
    }"""
    plan = planned(text)
    assert [plan.size_of(name) for name in ("a", "b", "sum", "y", "h")] == [320, 320, 320, 120, 24]


def test_bodies_are_counted_and_branches_share_their_room():
    plan = planned("""g (float[4] x, bool c) => (float[1] y)
        <int64[1] a = {100}, int64[1] b = {50}> {
        y = If(c) <then_branch = t () => (float[1] p) { wide = Tile(x, a)  p = ReduceSum(wide) },
                   else_branch = e () => (float[1] q) { wide = Tile(x, b)  q = ReduceSum(wide) }>
    }""")
    assert plan.size == 16 + 1 + 4 + 1604
    assert (plan.size_of("wide"), plan.size_of("y/else_branch/wide")) == (1600, 800)


def test_a_carried_value_that_grows_is_not_sized_by_its_first_turn():
    text = """g (float[4] x, bool c, int64 n) => (float[?] y) {
        y = Loop(n, c, x) <body = f (int64 i, bool go, float[4] v) => (bool on, float[?] w) {
            on = Identity(go)  w = Concat<axis = 0>(v, x)
        }>
    }"""
    with pytest.raises(ValueError, match=r"'y', made by Loop"):
        planned(text)


VIEWED = """g (float[16] x) => (float[16] out) <int64[2] square = {4, 4}> {
    a = Softmax(x)  view = Reshape(a, square)  b = Relu(a)  flat = Flatten<axis = 0>(view)
    c = Add(b, flat)  out = Softmax(c)
}"""


def test_nothing_is_overwritten_while_a_view_of_it_lives():
    plan = planned(VIEWED, share="in-place")
    offset = plan.offset_of
    assert offset("a") == offset("view") == offset("flat") != offset("b") == offset("c")
    assert (plan.size, plan.savings) == (128, {"views": 0, "in-place": 64})


def test_other_operators_work_in_place_only_if_named():
    text = "g (float[16] x) => (float[16] y) { y = Softmax(x) }"
    assert planned(text, share="in-place").size == 128
    assert planned(text, share="in-place", in_place_ops=["softmax"]).size == 64


def test_the_list_of_operators_can_be_shortened(tmp_path, capsys):
    text = "g (float[16] x) => (float[16] y) { y = Relu(x) }"
    assert planned(text, share="in-place", not_in_place=["Tanh"]).size == 64
    assert main([save(tmp_path, text), "--share", "in-place", "--not-in-place", "relu"]) == 0
    assert "128 bytes" in capsys.readouterr().out
    for option in ("in_place_ops", "not_in_place"):
        with pytest.raises(
            ValueError, match=r"'Sofmax' is not an operator .* nearest is 'Softmax'"
        ):
            planned(text, share="in-place", **{option: ["Sofmax"]})


def test_gelu_is_kept_off_its_operand():
    text = "g (float[16] x) => (float[16] y) { y = com.microsoft.FastGelu(x) }"
    pytest.importorskip("onnxruntime")
    assert planned(text, share="in-place").size == 128


def test_a_shared_plan_as_json_csv_and_text(tmp_path, capsys):
    model, out = save(tmp_path, VIEWED), str(tmp_path / "out.csv")
    assert main([model, "--share", "in-place", "--json", "-o", out]) == 0
    report = json.loads(capsys.readouterr().out)
    with open(out) as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert {name: int(row["offset"]) for name, row in rows.items()} == report["offsets"]
    assert (rows["flat"]["within"], report["order"]) == ("a", [0, 1, 2, 3, 4, 5])
    assert main([out, "--capacity", "128"]) == 0  # which checks the offsets for clashes
    assert main([model, "--share", "in-place"]) == 0
    assert "in-place     saved 64 bytes\nat the peak        64 B  'x'" in capsys.readouterr().out
    assert main([model, "--share", "views", "--capacity", "128"]) == 1


def test_the_reordered_model_is_saved(tmp_path, capsys):
    text = """g (float[4] x) => (float[1] z) <int64[1] n = {100}> {
        a = Tile(x, n)  b = Tile(x, n)  c = ReduceSum(a)  d = ReduceMax(b)  z = Add(c, d)
    }"""
    model, out = save(tmp_path, text), str(tmp_path / "new.onnx")
    assert main([model, "--reorder", "--json", "-o", out]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["size"] == mempool.plan_model(out).size == 1620
    assert list(onnx.load(out).graph.node) == [
        onnx.load(model).graph.node[i] for i in report["order"]
    ]
    assert main([model, "--reorder", "-o", model]) == 2


def test_a_saved_model_is_not_parted_from_its_weights(tmp_path, capsys):
    model = onnx.parser.parse_model(HEADER + "g (float[4] x) => (float[4] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, "f4"), "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    (tmp_path / "far").mkdir()
    assert main([str(tmp_path / "m.onnx"), "-o", str(tmp_path / "far/m.onnx")]) == 2
    assert "save it in that folder" in capsys.readouterr().err
    assert main([str(tmp_path / "m.onnx"), "-o", str(tmp_path / "near.onnx")]) == 0
    assert onnx.load(tmp_path / "near.onnx").graph.initializer[0].raw_data


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Relu(z)  z = Relu(x)", "reads 'z' before it is made"),
        ("y = Relu(x)  y = Neg(x)", "makes 'y' a second time"),
        ("z = Relu(x)", "no node makes the output 'y'"),
        ("y = MaxPool<kernel_shape = [1], strides = [0]>(x)", "strides below 1"),
        ("y = MatMul(x, x)", "'y', made by MatMul: .*Incompatible dimensions"),
        ('y = mine.F(x) } <domain: "mine"> F (a) => (b) { b = mine.F(a)', "'F' calls itself"),
    ],
)
def test_an_inconsistent_model_is_refused(nodes, message):
    with pytest.raises(ValueError, match=message):
        planned(f"g (float[1, 2, 4] x) => (float[?] y) {{ {nodes} }}")


def test_a_damaged_file_gets_a_plan_or_a_message(tmp_path, capsys):
    from random_models import random_model

    sound, choose = random_model(3, 12)[0].SerializeToString(), random.Random(0)
    path, statuses = tmp_path / "m.onnx", set()
    for _ in range(200):
        data = bytearray(sound)
        data[choose.randrange(len(data))] = choose.choice([0, 1, 2, 7, 127, 255])
        path.write_bytes(data)
        statuses.add(main([str(path), "--share", "in-place", "--reorder", "--time-limit", "0"]))
    assert statuses == {0, 2}
    path.write_bytes(sound[:200])
    assert main([str(path)]) == 2
    assert "m.onnx: the file is cut short" in capsys.readouterr().err
