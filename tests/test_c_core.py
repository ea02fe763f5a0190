"""Builds and runs the C tests under the sanitizers."""

import subprocess
from pathlib import Path

import pytest

C_TESTS = Path(__file__).parent / "c"
NAMES = sorted(path.stem for path in C_TESTS.glob("test_*.c"))


def make(*arguments):
    # Older sanitizer runtimes fail at random under newer kernels' address randomisation.
    unrandomised = ["setarch", "-R"] if subprocess.call(["setarch", "-R", "true"]) == 0 else []
    command = [*unrandomised, "make", "-s", "-j2", "-C", C_TESTS, *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("sanitizers", ["address,undefined", "thread"])
@pytest.mark.parametrize("name", NAMES)
def test_under_sanitizers(name, sanitizers):
    result = make(f"SANITIZE={sanitizers}", f"run-{name}")
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("mistake", ["stale", "overrun"])
@pytest.mark.parametrize("size", [100, 100_000])
def test_address_sanitizer_sees_into_the_pool(mistake, size):
    assert "use-after-poison" in make("run-misuse", f"ARGS={mistake} {size}").stderr
