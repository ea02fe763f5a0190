"""csrc/device/cuda_driver.c opens the driver once, or says what is missing."""

import ctypes.util
import os
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "csrc/device/cuda_driver.c"
COMPILE = ["cc", "-std=gnu11", "-Wall", "-Wextra", "-Wshadow", "-Werror", "-shared", "-fPIC"]

OPEN = """
import ctypes, os
loader = ctypes.CDLL(os.environ["LOADER"])
loader.mp_cuda_driver_open.restype = ctypes.POINTER(ctypes.c_int)
loader.mp_cuda_error_name.restype = ctypes.c_char_p

def open_driver():
    reason = ctypes.c_char_p()
    driver = loader.mp_cuda_driver_open(ctypes.byref(reason))
    assert bool(driver) != bool(reason)
    print(f"{driver[1]} devices" if driver else reason.value.decode(), flush=True)
    return driver
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    library = tmp_path_factory.mktemp("loader") / "loader.so"
    subprocess.run([*COMPILE, SOURCE, "-pthread", "-ldl", "-o", library], check=True)
    return {"LOADER": str(library)}


def open_without_double(env):
    command = [sys.executable, "-c", OPEN + "open_driver()"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=True)
    assert result.stderr == ""
    return result.stdout


def test_every_call_resolves_and_errors_have_names(run_cuda, env):
    script = """
driver = open_driver()
assert driver[0] >= 12000 and driver[1] >= 1
assert loader.mp_cuda_error_name(driver, 2) == b"CUDA_ERROR_OUT_OF_MEMORY"
assert loader.mp_cuda_error_name(driver, 12345) == b"an unknown CUDA error"
"""
    run_cuda(OPEN + script, env=env)


def test_it_initialises_once_and_creates_no_context(run_on_double, env):
    script = """
import cuda_double
open_driver(), open_driver()
assert cuda_double.calls() == {"cuDriverGetVersion": 1, "cuInit": 1, "cuDeviceGetCount": 1}
"""
    assert run_on_double(OPEN + script, env=env, devices=3).stdout == "3 devices\n" * 2


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"devices": 0}, "found no CUDA device"),
        ({"version": 11080}, "supports CUDA 11.8, but 12.0"),
    ],
)
def test_an_unusable_driver(run_on_double, env, settings, reason):
    assert reason in run_on_double(OPEN + "open_driver()", env=env, **settings).stdout


def test_a_driver_that_fails_to_start(run_on_double, env):
    script = "import cuda_double\nwith cuda_double.failing('cuInit'): open_driver()"
    result = run_on_double(OPEN + script, env=env)
    assert "could not start: CUDA_ERROR_OUT_OF_MEMORY" in result.stdout


def test_a_missing_driver(env):
    if ctypes.util.find_library("cuda"):
        pytest.skip("a CUDA driver is installed")
    assert "driver is not installed" in open_without_double(env)


def test_nvidias_own_library_has_every_call(env, gpu_count):
    """A missing symbol would be reported first. The folder is where `libcuda.so.1` lies."""
    folder = os.environ.get("MEMPOOL_TEST_LIBCUDA")
    if gpu_count or not folder:
        pytest.skip("needs MEMPOOL_TEST_LIBCUDA, and no GPU")
    env = {**env, "LD_LIBRARY_PATH": folder}
    assert "found no CUDA device" in open_without_double(env)
    ask = [sys.executable, "-c", "import mempool; mempool.install('cuda')"]
    error = subprocess.run(ask, env=env, capture_output=True, text=True).stderr
    assert "CudaUnavailableError" in error and "found no CUDA device" in error


def test_a_library_without_the_calls(env, tmp_path):
    (tmp_path / "empty.c").touch()
    subprocess.run([*COMPILE, "empty.c", "-o", "libcuda.so.1"], cwd=tmp_path, check=True)
    assert "lacks cuInit" in open_without_double({**env, "LD_LIBRARY_PATH": str(tmp_path)})


def test_a_forked_child_loses_the_driver_and_its_parent_does_not(run_cuda, env):
    script = """
open_driver()
if os.fork() == 0:
    open_driver()
    os._exit(loader.mp_cuda_driver_lost_to_fork())
assert os.waitstatus_to_exitcode(os.wait()[1]) == 1
assert open_driver() and not loader.mp_cuda_driver_lost_to_fork()
"""
    assert "'spawn' method" in run_cuda(OPEN + script, env=env).stdout
