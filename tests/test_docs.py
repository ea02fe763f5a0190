"""Every Python example in the README and the docs runs, and so does each program in examples/.

A page's blocks run in order as one script, in an empty folder. Those that need CUDA run on the
driver's double.
"""

import importlib.metadata
import importlib.util
import inspect
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def python_in(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def run(script, folder):
    launcher = []
    if re.search(r"cupy|\"cuda|\"pinned", script.read_text()):
        if importlib.util.find_spec("cupy") is None:
            pytest.skip("CuPy is not installed")
        launcher = [ROOT / "tests/cuda_double/run.py"]
    result = subprocess.run(
        [sys.executable, *launcher, script], cwd=folder, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", list(filter(python_in, PAGES)), ids=lambda page: page.name)
def test_the_examples_on_a_page_run(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text(python_in(page))
    run(script, tmp_path)


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_an_example_program_runs(example, tmp_path):
    run(example, tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_promise_is_worded_once():
    promise = importlib.metadata.metadata("mempool")["Summary"]
    assert promise in (ROOT / "README.md").read_text()
    assert promise in subprocess.check_output([sys.executable, "-m", "mempool", "-h"], text=True)


def test_the_reference_has_every_public_name_and_its_docstring():
    page = (ROOT / "docs/reference.md").read_text()
    for name, value in runpy.run_path(ROOT / "docs/write_reference.py")["public_objects"]():
        assert f"## `{name}`" in page
        assert value.__doc__ and inspect.getdoc(value) in page, name
