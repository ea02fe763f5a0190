"""The one command for hardware keeps working, as far as the double can show."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.skipif(not (ROOT / "bench").exists(), reason="the benchmarks are not here")
def test_the_report_is_written_from_a_clone_that_was_never_built(needs_cupy, tmp_path):
    shutil.copytree(ROOT / "bench", tmp_path / "bench", ignore=shutil.ignore_patterns("work*"))
    for name in "csrc", "tests", "pyproject.toml":
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "mempool").mkdir()
    (tmp_path / "mempool/__init__.py").write_text("raise ImportError('this is the source')")
    report = tmp_path / "report.md"
    command = [sys.executable, ROOT / "tests/cuda_double/run.py", "bench/cuda_report.py"]
    options = ["--output", report, "--rounds", "1", "-k", "test_run_with_cuda"]
    status = subprocess.run([*command, *options], cwd=tmp_path).returncode
    text = report.read_text()
    assert status == 0, text
    assert all(part in text for part in ("double", "1 passed", "cudaMallocAsync", "agree"))
