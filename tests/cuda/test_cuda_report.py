"""The one command for hardware keeps working, as far as the double can show."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (ROOT / "bench").exists(), reason="the benchmarks are not here")
def test_the_report_is_written(needs_cupy, tmp_path):
    report = tmp_path / "report.md"
    command = [sys.executable, ROOT / "tests/cuda_double/run.py", ROOT / "bench/cuda_report.py"]
    options = ["--output", report, "--rounds", "1", "-k", "test_pinned_arrays and not grow"]
    status = subprocess.run([*command, *options]).returncode
    text = report.read_text()
    assert status == 0, text
    assert all(part in text for part in ("double", "1 passed", "cudaMallocAsync", "agree"))
