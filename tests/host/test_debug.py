import os
import signal
import subprocess
import sys

import pytest

START = "import ctypes, numpy as np; a = np.empty(1234, 'uint8'); at = a.ctypes.data\n"


def run(code):
    command = [sys.executable, "-m", "mempool", "run", "-c", START + code]
    environment = {**os.environ, "MEMPOOL_DEBUG": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment)


@pytest.mark.parametrize(
    ("code", "report"),
    [
        ("ctypes.memset(at, 0, 1235); del a", "overrun: byte 1234"),
        (
            "ctypes.memset(at - 8, 0, 8); ctypes.pythonapi.Py_IncRef(ctypes.py_object(a))",
            "underrun: byte -8",
        ),
        ("del a; ctypes.memset(at + 5, 0, 1)", "write after free: byte 5"),
    ],
)
def test_mistakes_stop_the_program(code, report):
    result = run(code)
    assert result.returncode == -signal.SIGABRT
    assert f"mempool: {report} of the block of 1234 bytes" in result.stderr


def test_a_correct_program_sees_only_the_pattern():
    result = run("print(a[0], np.zeros(9).sum(), np.fromiter(range(9999), int).sum())")
    assert (result.returncode, result.stdout, result.stderr) == (0, "205 0.0 49985001\n", "")
