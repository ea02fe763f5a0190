"""`mempool sparsity`, on files written by NumPy and SciPy."""

import gzip
import json
import sys
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from mempool._cli.sparsity import main

MATRIX = np.eye(40) + np.eye(40, k=2)
BANNER = "%%MatrixMarket matrix coordinate real general\n"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("dense.npy", MATRIX)
    np.save("fortran.npy", np.asfortranarray(MATRIX))
    np.savez_compressed("one.npz", MATRIX)
    np.savez("many.npz", weights=MATRIX, bias=np.ones(3), labels=np.array(["a"]))
    scipy.sparse.save_npz("csr.npz", scipy.sparse.csr_array(MATRIX))
    scipy.io.mmwrite("coo.mtx", scipy.sparse.coo_array(MATRIX))
    scipy.io.mmwrite("dense.mtx", MATRIX)
    Path("coo.mtx.gz").write_bytes(gzip.compress(Path("coo.mtx").read_bytes()))


def error_of(capsys, *arguments):
    assert main(list(arguments)) == 2
    output = capsys.readouterr()
    assert output.out == ""
    return output.err


@pytest.mark.parametrize(
    "name", ["dense.npy", "fortran.npy", "one.npz", "csr.npz", "coo.mtx", "dense.mtx", "coo.mtx.gz"]
)
def test_every_format_gives_the_same_figures(name, capsys):
    assert main([name, "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert (record["nnz"], record["upper_bandwidth"], record["shape"]) == (78, 2, [40, 40])
    assert record["format_bytes"]["csr"] == 78 * 12 + 41 * 4
    assert "DIA" in record["recommendations"][0]


def test_table(capsys):
    assert main(["dense.npy"]) == 0
    output = capsys.readouterr().out
    assert "78 of 1,600" in output and "scipy.sparse.dia_array(x)" in output


def test_archives_of_several_arrays(capsys):
    assert main(["many.npz", "--json"]) == 0
    output = capsys.readouterr()
    assert list(json.loads(output.out)) == ["weights", "bias"]
    assert "skipped 'labels'" in output.err
    assert main(["many.npz", "--json", "--key", "bias"]) == 0
    assert json.loads(capsys.readouterr().out)["nnz"] == 3
    assert "'weights'" in error_of(capsys, "many.npz", "--key", "nope")
    assert "--key" in error_of(capsys, "many.npz", "--plot", "p.png")


class Marker:
    def __reduce__(self):
        return Path("unpickled").touch, ()


@pytest.mark.parametrize(("save", "name"), [(np.save, "o.npy"), (np.savez, "o.npz")])
def test_objects_are_never_unpickled(save, name, capsys):
    save(name, np.array([Marker()]))
    assert "object" in error_of(capsys, name).lower()
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["dense.npy", "one.npz", "csr.npz", "coo.mtx", "coo.mtx.gz"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_truncated_files(name, share, capsys):
    content = Path(name).read_bytes()
    Path(name).write_bytes(content[: int(len(content) * share)])
    assert name in error_of(capsys, name)


@pytest.mark.parametrize(
    "text",
    [
        f"{BANNER}2 2 1\n1 1 0.5 ",
        f"\ufeff{BANNER}% one, two\n2 2 1\n1 1 0.5".replace("\n", "\r\n"),
        f"{BANNER}2 2 1\n1 1 0.5\n".replace("\n", "\r"),
        f"\n{BANNER.upper()}\n2 2 1\n\n% first\n+1\t1 +.5E0 % last\n\n",
        f"{BANNER.replace('real', 'integer')}2 2 1\n1 1 3.0\n",
    ],
)
def test_matrix_market_as_editors_save_it(text, capsys):
    Path("edited.mtx").write_bytes(text.encode())
    assert main(["edited.mtx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nnz"] == 1


@pytest.mark.parametrize("good_lines", [0, 200_000])
@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("real", "0,5", "comma"), ("integer", "0.5", "fraction"), ("real", "1\0", "NUL")],
)
def test_values_that_scipy_would_misread(field, value, cause, good_lines, capsys):
    body = f"2 2 {good_lines + 1}\n" + "1 1 1\n" * good_lines + f"2 2 {value}\n"
    Path("bad.mtx").write_text(BANNER.replace("real", field) + body)
    message = error_of(capsys, "bad.mtx")
    assert f"line {good_lines + 3} " in message and cause in message


def test_matrix_market_without_rows(capsys):
    Path("empty.mtx").write_text(BANNER.replace("coordinate", "array") + "0 3\n")
    assert main(["empty.mtx", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["shape"] == [0, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("array real symmetric\n2 40\n" + "1\n" * 80, "line 2 ('2 40') is not square"),
        ("array real skew-symmetric\n2 2\n1\n1\n", "more than the 1 entries"),
        ("array real symmetric\n2 2\n1\n", "holds 1 of 3 entries"),
        ("array pattern general\n1 1\n", "no values"),
        ("coordinate real\n1 1 0\n", "needs general or symmetric"),
        ("coordinate real general\n% only this\n", "ends before"),
        ("coordinate real general\n2 2.5 1\n1 1 1\n", "line 2 ('2 2.5 1') should count"),
        ("coordinate real general\n2 2 99999999999\n1 1 1\n", "too short"),
        ("coordinate real general\n2 2 1\n\nx 1 1\n", "line 4 ('x 1 1') has 'x' where a row"),
        ("coordinate real general\n2 2 1\n1 1.5 0\n", "'1.5' where a column"),
        ("coordinate real general\n2 2 1\n1 1 0 5\n", "has 4 values"),
        ("coordinate real general\n2 2 1\n1 1 0x5\n", "'0x5' where a number"),
        ("coordinate real general\n%\n2 2 1\n3 1 1\n", "Line 4: Row index out of bounds"),
    ],
)
def test_inconsistent_matrix_market(text, cause, capsys):
    Path("bad.mtx").write_text(f"%%MatrixMarket matrix {text}")
    message = error_of(capsys, "bad.mtx")
    assert "bad.mtx: " in message and cause in message


SOUND = {
    "csr": {"data": [1.0], "indices": [1], "indptr": [0, 1, 1]},
    "csc": {"data": [1.0], "indices": [1], "indptr": [0, 1, 1]},
    "bsr": {"data": [[[1.0]]], "indices": [1], "indptr": [0, 1, 1]},
    "coo": {"data": [1.0], "row": [1], "col": [0]},
    "dia": {"data": [[1.0]], "offsets": [-1]},
}


@pytest.mark.parametrize("name", SOUND)
def test_each_part_of_a_sparse_archive_is_checked(name, capsys):
    sound = {"format": name, "shape": [2, 2], **SOUND[name]}
    np.savez("m.npz", **sound)
    assert main(["m.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["nnz"] == 1
    for part, value in sound.items():
        value = np.array(value)
        faults = [value[None], np.array("x"), np.tile(value, 2)[..., :0]][: 2 + (name != "dia")]
        if value.dtype.kind == "i":
            faults += [value + 0.5, value - 2**40, np.tile(value, 2)]
            faults += [] if part == "shape" else [value + 2**32]
        for fault in faults:
            np.savez("m.npz", **{**sound, part: fault})
            assert "m.npz: " in error_of(capsys, "m.npz"), (part, fault)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("csr", {"indices": [7]}, "'indices' holds 7, but must be < 2"),
        ("csr", {"indptr": [0, 10**8, 0]}, "'indptr' holds 100000000"),
        ("csc", {"indptr": [0, 1, 0]}, "never fall"),
        ("bsr", {"data": np.zeros((1, 0, 0))}, "blocks of 0x0"),
        ("coo", {"coords": [[0], [2]]}, "'coords[1]' holds 2"),
    ],
)
def test_the_fault_in_a_sparse_archive_is_named(name, change, cause, capsys):
    np.savez("bad.npz", format=name, shape=[2, 2], **{**SOUND[name], **change})
    assert cause in error_of(capsys, "bad.npz")


def test_a_few_diagonals_of_a_vast_matrix(capsys):
    np.savez("m.npz", format="dia", shape=[2**50, 2**50], **SOUND["dia"])
    assert main(["m.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["lower_bandwidth"] == 1


@pytest.mark.parametrize(("shape", "cause"), [((10**6, 10**6), "cut short"), ((-1, 2), "no array")])
def test_a_header_that_promises_what_is_not_there(shape, cause, capsys):
    with open("bad.npy", "wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    with zipfile.ZipFile("bad.npz", "w") as archive:
        archive.write("bad.npy")
    assert cause in error_of(capsys, "bad.npy")
    assert cause in error_of(capsys, "bad.npz")


def test_missing_file_and_library(capsys, monkeypatch):
    assert "No such file" in error_of(capsys, "absent.mtx")
    monkeypatch.setitem(sys.modules, "scipy.io", None)
    assert "pip install scipy" in error_of(capsys, "coo.mtx")


def test_plot_keeps_its_title_as_text():
    name = r"$\bad{$ <a>&.mtx"
    Path(name).write_text(f"{BANNER}1000000000 1000000000 1\n5 5 1.5\n")
    assert main([name, "--plot", "p.svg"]) == 0
    assert name in ElementTree.parse("p.svg").getroot().itertext()


def test_plot_errors(capsys):
    assert "xyz" in error_of(capsys, "dense.npy", "--plot", "p.xyz")
    assert "absent" in error_of(capsys, "dense.npy", "--plot", "absent/p.png")
