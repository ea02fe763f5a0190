"""The manual's examples run as written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


def test_the_examples_run_in_order(tmp_path):
    pytest.importorskip("plotly")
    manual = (Path(__file__).parents[2] / "docs/tracing.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "run.html").exists()
