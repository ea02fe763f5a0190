"""run.py behaves like python, and the double follows a program into its children."""

import subprocess
import sys
from pathlib import Path

import pytest

RUN = [sys.executable, Path(__file__).parents[1] / "cuda_double/run.py"]
REPORT = "import sys; print(sys.argv[1:], {'cupy', 'numpy'} & set(sys.modules)); sys.exit(3)"


@pytest.mark.parametrize("target", [["report.py"], ["-m", "report"], ["-c", REPORT]])
def test_arguments_and_status_pass_through_and_nothing_is_imported_early(tmp_path, target):
    (tmp_path / "report.py").write_text(REPORT)
    result = subprocess.run(
        [*RUN, *target, "-x", "y"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (result.stdout, result.returncode) == ("['-x', 'y'] set()\n", 3)


def test_a_violation_in_a_child_fails_the_run(run_on_double):
    def script():
        import subprocess
        import sys

        child = "import os, raw_driver; raw_driver.status('cuMemFree_v2', 512); os._exit(0)"
        subprocess.run([sys.executable, "-c", child], check=True)

    assert "CUDA rule broken in cuMemFree" in run_on_double(script, status=70).stderr


@pytest.mark.usefixtures("needs_cupy")
def test_exec_with_a_sitecustomize_on_either_side(run_on_double, tmp_path):
    def script(folder):
        import os
        import sys

        os.environ["PYTHONPATH"] = folder + os.pathsep + os.environ["PYTHONPATH"]
        code = "import cupy; print(cupy.cuda.Device().mem_info[1])"
        os.execv(sys.executable, [sys.executable, "-u", "-c", code])

    chaining = (
        "import importlib.machinery, runpy, sys\n"
        "print('before')\n"
        "rest = [folder for folder in sys.path if not __file__.startswith(folder + '/site')]\n"
        "runpy.run_path(importlib.machinery.PathFinder.find_spec('sitecustomize', rest).origin)\n"
    )
    for name, text in [("before", chaining), ("after", "print('after', flush=True)")]:
        (tmp_path / name).mkdir()
        (tmp_path / name / "sitecustomize.py").write_text(text)
    result = run_on_double(
        script, str(tmp_path / "before"), bytes=12345, env={"PYTHONPATH": str(tmp_path / "after")}
    )
    assert result.stdout.split()[-3:] == ["before", "after", "12345"]


def test_a_bad_setting_is_refused(run_on_double):
    result = run_on_double("import raw_driver", env={"CUDA_DOUBLE_BYTES": "8GiB"}, status=2)
    assert "CUDA_DOUBLE_BYTES must be a whole number" in result.stderr
