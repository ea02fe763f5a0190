"""The file format, and the reports made from files."""

import json
import random
from pathlib import Path

import numpy as np
import pytest

import mempool

# Written by the first release. It is never regenerated: every release must open it.
EXAMPLE = Path(__file__).with_name("example-v1.json")
CHECKPOINT = EXAMPLE.with_name("killed-v2.json")
LEAK = EXAMPLE.with_name("leak-v3.json")


def test_the_stored_example_opens():
    trace = mempool.Trace.load(EXAMPLE)
    assert [(node.name, node.kind, node.peak_live_bytes) for node in trace.nodes] == [
        ("example", "root", 3 * 2**20),
        ("encode", "module", 3 * 2**20),
        ("mask", "tensor", None),
        ("project", "op", 2**20),
        ("y", "tensor", None),
    ]
    assert trace.devices["cpu"].refusal_count == 1
    assert "example.py:7 in encode" in str(trace) and "Tensor encode > mask" in str(trace)


def test_saving_loses_nothing(tmp_path):
    with mempool.trace("naïve \udcff", sparsity=True) as trace, mempool.span("a\nb", "op") as span:
        span.attach("x", np.eye(50))
        span.attach("scalar", np.float32(1))
    trace.save(tmp_path / "run.json")
    loaded = mempool.Trace.load(tmp_path / "run.json")
    assert (loaded.nodes, loaded.devices, str(loaded)) == (trace.nodes, trace.devices, str(trace))
    assert "naïve \\udcff" in str(loaded) and "a\\nb" in str(loaded)
    assert [path.name for path in tmp_path.iterdir()] == ["run.json"]


def edited(change, source=EXAMPLE):
    document = json.loads(source.read_bytes())
    change(document)
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (EXAMPLE.read_bytes()[:900], "truncated"),
        (b"\x93NUMPY\x01\x00", "not a mempool trace"),
        (b"[" * 100_000, "not a mempool trace"),
        (b'{"traceEvents": []}', "not a mempool trace"),
        (edited(lambda file: file.update(version=4)), "version 4, newer .* upgrade"),
        (b"0123456789abcdef", "full disk"),
        (edited(lambda file: file.update(clock_ns=-1)), "-1 is not a whole number"),
        (edited(lambda file: file.pop("sites")), "missing required field `sites`"),
        (
            edited(lambda file: file["nodes"][1].update(start_ns="1")),
            r"got `str` .*nodes\[1\].start_ns",
        ),
        (edited(lambda file: file["nodes"][1].update(parent_id=1)), r"nodes\[1\].parent_id is 1"),
        (edited(lambda file: file["devices"][0].update(peak_bytes=1)), "its sites add up to"),
        (edited(lambda file: file["devices"][0]["timeline"].reverse()), "goes back in time"),
        (edited(lambda file: file["devices"].extend(file["devices"])), "the same name"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.json").write_bytes(content)
    with pytest.raises(ValueError, match=f"bad.json: .*{cause}"):
        mempool.Trace.load(tmp_path / "bad.json")


def test_a_huge_file_is_refused_unread(tmp_path):
    with open(tmp_path / "huge.json", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(ValueError, match="too large"):
        mempool.Trace.load(tmp_path / "huge.json")


@pytest.mark.parametrize("start", [b"", b"[1,", b'{"traceEvents": ['])
def test_a_large_wrong_file_is_refused_from_its_first_bytes(tmp_path, start):
    with open(tmp_path / "wrong.json", "wb") as file:
        file.write(start)
        file.truncate(2**29)
    with pytest.raises(ValueError, match="not a mempool trace: it starts with"):
        mempool.Trace.load(tmp_path / "wrong.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_that_an_editor_has_reformatted_opens(tmp_path, encoding):
    text = json.dumps(json.loads(EXAMPLE.read_bytes()), sort_keys=True, indent=400)
    (tmp_path / "run.json").write_text(text, encoding)
    assert str(mempool.Trace.load(tmp_path / "run.json")) == str(mempool.Trace.load(EXAMPLE))


def test_a_stored_checkpoint_opens_and_can_be_saved_as_a_trace(tmp_path):
    mempool.Trace.load(CHECKPOINT).save(tmp_path / "run.json")
    trace = mempool.Trace.load(tmp_path / "run.json")
    assert not trace.complete and [node.name for node in trace.nodes[1:]] == ["load"]
    assert "(arrays 4.00 MiB, native 16." in str(trace) and trace.peak_resident_bytes > 2**24


def test_a_stored_trace_with_a_history_opens():
    assert "example.py:4 keeps growing" in str(mempool.Trace.load(LEAK))


def test_an_old_trace_says_how_much_it_leaves_unexplained():
    assert "is unexplained" in str(mempool.Trace.load(CHECKPOINT))


def test_later_additions_are_ignored(tmp_path):
    def add(document):
        document["extra"] = document["nodes"][0]["extra"] = 1

    (tmp_path / "later.json").write_bytes(edited(add))
    assert str(mempool.Trace.load(tmp_path / "later.json")) == str(mempool.Trace.load(EXAMPLE))


@pytest.mark.parametrize("source", [EXAMPLE, CHECKPOINT, LEAK], ids=lambda path: path.name)
def test_any_damaged_value_is_refused_or_harmless(tmp_path, source):
    choices, path, refused = random.Random(0), tmp_path / "damaged.json", 0

    def damage(parent):
        key = choices.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if isinstance(parent[key], dict | list) and parent[key] and choices.random() < 0.9:
            damage(parent[key])
        else:
            parent[key] = choices.choice(
                [None, 0, 1, 3, -1, 2**64, 0.5, "", "tensor", [], {}, True]
            )

    for _ in range(400):
        path.write_bytes(edited(damage, source))
        try:
            trace = mempool.Trace.load(path)
        except ValueError:
            refused += 1
            continue
        assert trace.report(baseline=trace)
        trace.write_chrome(tmp_path / "chrome.json")
    assert 100 < refused < 400


def test_a_baseline_follows_lines_that_moved(mempool_command):
    program = "import numpy as np\n{}same = np.empty(2**17)\ngrown = np.empty(count)\n"
    for name, head in (("old", "count = 2**17\n"), ("new", "\n\ncount = 2**19\n")):
        mempool_command(
            "run", "--trace", f"{name}.json", "program.py", program=program.format(head)
        )
    report = mempool_command("report", "new.json", "--baseline", "old.json").stdout
    changes = report.split("Lines whose part of the peak changed most")[1].split("\n\n")[0]
    assert "+3.00 MiB (+300%)" in changes and "program.py:6" in changes and "same" not in changes


def test_chrome_slices_nest_on_every_track(tmp_path):
    import asyncio

    @mempool.span("task")
    async def task():
        for _ in range(3):
            with mempool.span("part") as span:
                span.attach("x", np.empty(10))
                await asyncio.sleep(0)

    async def main():
        await asyncio.gather(task(), task(), task())

    with mempool.trace() as trace:
        asyncio.run(main())
    trace.write_chrome(tmp_path / "chrome.json")
    events = json.loads((tmp_path / "chrome.json").read_text())["traceEvents"]
    slices = [
        (each["tid"], each["ts"], each["ts"] + each["dur"]) for each in events if "dur" in each
    ]
    assert len(slices) == 13 and len({track for track, _, _ in slices}) == 3
    assert not [
        (a, b) for a in slices for b in slices if a[0] == b[0] and a[1] < b[1] < a[2] < b[2]
    ]
    assert max(each["args"].get("live", 0) for each in events if each["ph"] == "C") == 80


def test_the_command_names_its_failures_and_spares_its_input(mempool_command, tmp_path):
    (tmp_path / "run.json").write_bytes(EXAMPLE.read_bytes())
    for arguments, cause in [
        (["absent.json"], "absent.json: No such file"),
        (["run.json", "--chrome", "./run.json"], "would be overwritten"),
        (["run.json", "--chrome", "absent/out.json"], "absent/out.json: its folder does not exist"),
        (["run.json", "--top", "0"], "at least 1"),
        (["run.json", "--from", "0"], "kept no history"),
        (["run.json", "--from", "2", "--to", "1"], "must be after"),
        (["run.json", "--json", "--to", "nan"], "not nan"),
        ([LEAK, "--from", "99"], "ends at"),
    ]:
        stderr = mempool_command("report", *arguments, status=2).stderr
        assert cause in stderr and "Traceback" not in stderr
    assert (tmp_path / "run.json").read_bytes() == EXAMPLE.read_bytes()


def test_notebooks_get_escaped_tables():
    with mempool.trace() as trace, mempool.span("<img src=x>"):
        np.empty(10)
    assert "&lt;img src=x&gt;" in trace._repr_html_() and "<img" not in trace._repr_html_()
    assert "peak_usage</th><td>0</td>" in mempool.Pool().stats()._repr_html_()


def test_a_path_given_as_the_baseline_is_explained():
    with pytest.raises(TypeError, match=r"Trace\.load"):
        mempool.Trace.load(EXAMPLE).report(baseline=EXAMPLE)
