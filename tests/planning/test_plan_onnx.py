"""`mempool plan` on ONNX models."""

import csv
from pathlib import Path

import numpy as np
import pytest

from mempool._cli.plan import main

onnx = pytest.importorskip("onnx")

HEADER = '<ir_version: 8, opset_import: ["" : 17]>\n'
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
        ("g (float[4] x) => (int64[?, ?] y) { y = NonZero(x) }", [], "'y', made by NonZero"),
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
