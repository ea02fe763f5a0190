"""`mempool plan` on CSV files."""

import csv
import json
from collections.abc import Callable
from pathlib import Path

import pytest
from plan_oracle import hard_rows

from mempool._cli.plan import main

CLEAN = "id,lower,upper,size\na,0,2,1000\nb,1,3,50\nc,2,4,1000\n"
Run = Callable[..., int]


@pytest.fixture
def run(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Run:
    monkeypatch.chdir(tmp_path)

    def plan_text(text: str, *options: str) -> int:
        Path("in.csv").write_bytes(text.encode(errors="surrogateescape"))
        return main(["in.csv", "-o", "out.csv", *options])

    return plan_text


def output() -> list[dict[str, str]]:
    with open("out.csv", newline="") as file:
        return list(csv.DictReader(file))


def test_output_repeats_the_columns_and_adds_offsets(
    run: Run, capsys: pytest.CaptureFixture[str]
) -> None:
    assert run(CLEAN, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["size"], report["lower_bound"], report["optimal"]) == (1050, 1050, True)
    assert Path("out.csv").read_text().startswith("id,lower,upper,size,offset\na,0,2,1000,")
    assert [row["offset"] for row in output()] in (["0", "1000", "0"], ["50", "0", "50"])


def test_blob_output(run: Run) -> None:
    assert run(CLEAN, "--affinity", "blob") == 0
    assert [row["blob"] for row in output()] == ["0", "1", "0"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("id,lower,upper,size", '\ufeff"ID",Lower,UPPER,Size'),
        CLEAN.replace("1000", "1000.0"),
        CLEAN.replace("1000", "1 000"),
        CLEAN.replace("1000", "1 kB"),
        "Buffers, by size\n\n" + CLEAN,
    ],
)
def test_saved_forms_plan_as_the_clean_one(run: Run, text: str) -> None:
    run(CLEAN)
    expected = output()
    assert run(text) == 0
    assert output() == expected


def test_end_is_inclusive_in_gaps_too(run: Run, capsys: pytest.CaptureFixture[str]) -> None:
    text = "buffer_id,start,end,size,gaps,note\na,0,5,8,2-3@0:2,keep\nb,2,3,6,,\nc,5,5,1,,\n"
    assert run(text, "--json") == 0
    assert json.loads(capsys.readouterr().out)["size"] == 9
    assert (
        Path("out.csv")
        .read_text()
        .startswith("buffer_id,start,end,size,gaps,note,offset\na,0,5,8,2-3@0:2,keep,")
    )


def test_a_plan_from_the_first_release_opens_whole(run: Run) -> None:
    text = (Path(__file__).parent / "placed-0.1.0.csv").read_text()
    assert run(text) == 0
    assert output() == list(csv.DictReader(text.splitlines()))


def test_optional_columns(run: Run) -> None:
    assert run("id,lower,upper,size,alignment,offset,hint\na,0,2,4,,1,-1\nb,0,2,4,3,,0\n") == 0
    assert [row["offset"] for row in output()] == ["1", "6"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "missing columns"),
        ("id,lower,size\na,0,1\n", "line 1: missing column: the header has no 'upper'"),
        ("id,lower,upper,end,size\n", "'upper' and 'end' both"),
        (CLEAN + "a,0,1,1\n", "line 5 (id 'a'): duplicate id, first used by line 2"),
        (CLEAN + "\nd,0,1,-1\n", "line 6 (id 'd'): size -1 is negative"),
        (CLEAN + "d,0,1,1.5\n", "line 5 (id 'd'): size '1.5' is fractional"),
        (CLEAN + "d,0,1,1.000\n", "ambiguous"),
        (CLEAN + "d,0,1,1.23E+11\n", "may have been rounded"),
        (CLEAN + "d,0,1,1,024\n", "line 5: 5 cells"),
        (CLEAN + "d,0,1\n", "size is empty"),
        (CLEAN + ",0,1,1\n", "line 5: the id is empty"),
        (CLEAN + "Total,3,9,2050\n", "row of totals"),
        (CLEAN + "d,3,1,1\n", "upper 1 is below lower 3"),
        (CLEAN + f"d,0,1,{2**64}\n", "does not fit in 64 bits"),
        (CLEAN + f"d,0,1,{2**63 - 9}\n", "line 5 (id 'd'): the sizes up to here"),
        (CLEAN + "\udce9,0,1,1\n", "line 5 is not UTF-8"),
        ("id,lower,upper,size,gaps\na,0,9,1,5-Mar\n", "cannot read the gap '5-Mar'"),
        ("id,lower,upper,size,offset\na,0,2,8,0\nb,1,2,8,7\n", "offset 7 clashes with line 2"),
    ],
)
def test_bad_input_is_named_and_output_kept(
    run: Run, capsys: pytest.CaptureFixture[str], text: str, message: str
) -> None:
    Path("out.csv").write_text("precious")
    assert run(text) == 2
    assert message in capsys.readouterr().err
    assert Path("out.csv").read_text() == "precious"


def test_no_fit_says_why(run: Run, capsys: pytest.CaptureFixture[str]) -> None:
    assert run(CLEAN, "--capacity", "1KiB") == 1
    assert "proved impossible" in capsys.readouterr().err
    rows = "".join(f"{i},{a},{b},{size}\n" for i, (a, b, size) in enumerate(hard_rows(1)))
    run("id,lower,upper,size\n" + rows, "--json", "--time-limit", "0")
    bound = json.loads(capsys.readouterr().out)["lower_bound"]
    assert run("id,lower,upper,size\n" + rows, "--capacity", str(bound), "--time-limit", "1.5") == 1
    errors = capsys.readouterr().err
    assert "out of time" in errors
    assert "searching, " in errors


def test_formulas_stay_text(run: Run) -> None:
    assert run("id,lower,upper,size,=note\n=1+1,-1,1,1,@x\n-4,0,1,1,\n") == 0
    first, second = output()
    assert (first["id"], first["lower"], first["'=note"], second["id"]) == (
        "'=1+1",
        "-1",
        "'@x",
        "-4",
    )


@pytest.mark.parametrize("separator", ",;\t|")
def test_no_separator_cuts_a_formula_out_of_a_cell(run: Run, separator: str) -> None:
    name = f"a{separator}=1+1"
    assert run(f'id,lower,upper,size,note\n"{name}",0,1,1,"{name}\n@b"\n') == 0
    assert output()[0]["id"] == name
    with open("out.csv", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.startswith(("=", "@"))]


@pytest.mark.parametrize("text", [CLEAN + "$\\bad{$,0,4,9\n", "id,lower,upper,size\n"])
def test_plot_marks_the_bound(run: Run, text: str) -> None:
    pytest.importorskip("matplotlib")
    assert run(text, "--plot", "plan.svg") == 0
    assert "lower bound" in Path("plan.svg").read_text()


@pytest.mark.parametrize("plot", ["plan.doc", "missing/plan.png"])
def test_a_plot_that_cannot_be_made_writes_nothing(run: Run, plot: str) -> None:
    assert run(CLEAN, "--plot", plot) == 2
    assert [path.name for path in Path().iterdir()] == ["in.csv"]
