"""Fixtures that run a test's script in a new process, on a GPU or on the double.

A script is source text, or a function that does its own imports and uses no outer names. It is
called with the positional arguments, which must be literals. Keywords such as ``devices=2`` set
the double's CUDA_DOUBLE_ variables. The run must end with ``status``, and is returned.
"""

import importlib.util
import inspect
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
RUN_ON_DOUBLE = [sys.executable, str(HERE.parent / "cuda_double/run.py")]

COUNT_GPUS = """
import ctypes
driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
if not hasattr(driver, "double_call_name") and driver.cuInit(0) == 0:
    driver.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
"""


def pytest_itemcollected(item):
    if "run_cuda" in item.fixturenames:
        item.add_marker(pytest.mark.hardware)


def source_of(script, arguments):
    if isinstance(script, str):
        return textwrap.dedent(script)
    return f"{textwrap.dedent(inspect.getsource(script))}\n{script.__name__}(*{arguments!r})\n"


def is_inherited(variable):
    """A launcher's rank would make every pool plain, and the double's settings are the test's."""
    is_rank = variable == "SLURM_PROCID" or variable.endswith(("RANK", "RANKID"))
    return variable == "CUDA_DOUBLE_VERSION" or not (is_rank or "CUDA_DOUBLE_" in variable)


def script_runner(command, folder):
    def run(script, *arguments, status=0, env=None, **settings):
        path = folder / "cuda_script.py"
        path.write_text(source_of(script, arguments))
        environment = {
            **{key: value for key, value in os.environ.items() if is_inherited(key)},
            **{f"CUDA_DOUBLE_{key.upper()}": str(int(value)) for key, value in settings.items()},
            **(env or {}),
        }
        folders = filter(None, [str(HERE), str(HERE / "hidden"), environment.get("PYTHONPATH")])
        environment["PYTHONPATH"] = os.pathsep.join(folders)
        result = subprocess.run(
            [*command, path], env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def gpu_count():
    """Asked in another process, so that this one never initialises CUDA and can still fork."""
    probe = subprocess.run([sys.executable, "-c", COUNT_GPUS], capture_output=True, text=True)
    return int(probe.stdout or 0)


@pytest.fixture
def run_on_double(tmp_path):
    """For scripts that need the double's controls, sizes or predictable order."""
    return script_runner(RUN_ON_DOUBLE, tmp_path)


@pytest.fixture
def run_cuda(tmp_path, gpu_count, run_on_double):
    """Real hardware where there are enough devices, and otherwise the double."""

    def run(script, *arguments, devices=1, status=0, env=None):
        runner = (
            script_runner([sys.executable], tmp_path) if gpu_count >= devices else run_on_double
        )
        return runner(script, *arguments, devices=devices, status=status, env=env)

    return run


@pytest.fixture
def needs_cupy():
    if importlib.util.find_spec("cupy") is None:
        pytest.skip("CuPy is not installed")


@pytest.fixture
def run_on_gpu(run_cuda, gpu_count):
    """For scripts that need kernels to compute, or other things that the double lacks."""
    if not gpu_count:
        pytest.skip("there is no GPU")
    return run_cuda
