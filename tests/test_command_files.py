"""`plan`, `report` and `sparsity` treat their outputs, extras and failures alike."""

import importlib
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from mempool._files import write_files

EXAMPLE = Path(__file__).parent / "tracing" / "example-v1.json"
WRITERS = [
    ("plan", "in.csv", "--output", "out.csv"),
    ("plan", "in.csv", "--plot", "out.png"),
    ("report", "in.json", "--chrome", "out.json"),
    ("sparsity", "in.npy", "--plot", "out.png"),
]
READERS = [("plan", "in.csv"), ("report", "in.json"), ("sparsity", "in.npy")]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.csv").write_text("id,lower,upper,size\na,0,2,100\n")
    shutil.copy(EXAMPLE, "in.json")
    np.save("in.npy", np.eye(4))


def run(command, *arguments):
    return importlib.import_module(f"mempool._cli.{command}").main(list(arguments))


@pytest.mark.parametrize("arguments", WRITERS)
def test_a_replaced_file_keeps_its_link_and_permissions(arguments):
    private, link = Path("private"), Path(arguments[-1])
    private.touch(0o600)
    link.symlink_to(private)
    assert run(*arguments) == 0
    assert link.is_symlink() and private.read_bytes()
    assert private.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("arguments", WRITERS)
def test_a_bad_destination_is_refused_before_the_input_is_read(arguments, capsys):
    command, source, option, output = arguments
    os.unlink(source)
    assert run(command, source, option, f"absent/{output}") == 2
    assert f"cannot write absent/{output}: its folder does not exist" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "name", "cause"),
    [
        ("plan", "huge.csv", "not CSV text"),
        ("plan", "huge.onnx", "not an ONNX model"),
        ("plan", "huge.pt2", "not a program saved by torch.export.save"),
        ("sparsity", "huge.mtx", "not Matrix Market"),
        ("sparsity", "huge.npy", "not a .npy array"),
        ("sparsity", "huge.npz", "not a .npz archive"),
    ],
)
def test_a_huge_wrong_file_is_refused_from_its_start(command, name, cause, capsys):
    with open(name, "wb") as file:
        file.truncate(2**29)
    run(command, name)  # Imports are not counted.
    tracemalloc.start()
    try:
        assert run(command, name) == 2
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()
    assert f"{name}: {cause}" in capsys.readouterr().err


def test_one_name_for_two_outputs(capsys):
    assert run("plan", "in.csv", "-o", "out.svg", "--plot", "out.svg") == 2
    assert "named twice" in capsys.readouterr().err


def test_a_plan_may_replace_its_csv():
    assert run("plan", "in.csv", "-o", "in.csv") == 0
    assert Path("in.csv").read_text() == "id,lower,upper,size,offset\na,0,2,100,0\n"


@pytest.mark.parametrize(("command", "source"), [READERS[0], READERS[2]])
def test_no_plot_runs_tex(command, source, capsys):
    assert run(command, source, "--plot", "out.pgf") == 2
    assert "must end in one of" in capsys.readouterr().err


def test_a_missing_extra_is_named_and_nothing_is_written(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert run("report", "in.json", "--html", "out.html", "--chrome", "out.json") == 2
    assert "pip install 'mempool[report]'" in capsys.readouterr().err
    assert not list(Path().glob("out.*"))


def test_one_failed_write_leaves_every_file_as_it_was():
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(FileNotFoundError, match="absent/out"):
        write_files({"in.csv": b"new", "absent/out": b"new"})
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("arguments", READERS)
def test_a_reader_that_has_left_is_no_error_to_print(arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        command = [sys.executable, "-m", "mempool", *arguments]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, timeout=120)
    assert (result.returncode, result.stderr) == (141, b"")
