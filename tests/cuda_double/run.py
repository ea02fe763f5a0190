"""Runs Python, with the real CuPy wheel, on a test double of the CUDA driver.

usage: python tests/cuda_double/run.py (SCRIPT | -m MODULE | -c CODE) [args...]

The exit status is the program's, or 70 if it succeeded but broke one of the driver's rules.
CUDA_DOUBLE_BYTES sets the size of each device; README.md, beside this file, has the rest.
"""

import ctypes
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

from compile_double import HERE, build_cupy_runtime, build_driver

VIOLATION_STATUS = 70
PR_SET_PDEATHSIG = 1


def environment(log: str) -> dict[str, str]:
    """Everything travels in the environment, so it reaches children and survives exec."""

    def prepended(variable, *folders):
        return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get(variable)]))

    driver = build_driver()
    # CuPy 13 does not look for NVRTC in NVIDIA's wheel by itself.
    nvrtc = Path(sysconfig.get_path("platlib")).glob("nvidia/cuda_nvrtc/lib")
    return {
        # CUB and the other accelerators call the CUDA runtime directly.
        "CUPY_ACCELERATORS": "",
        **os.environ,
        "CUDA_DOUBLE_LOG": log,
        "CUDA_DOUBLE_RUNTIME": str(build_cupy_runtime(driver)),
        "LD_LIBRARY_PATH": prepended("LD_LIBRARY_PATH", driver.parent, *nvrtc),
        "PYTHONPATH": prepended("PYTHONPATH", HERE / "startup"),
    }


def die_with_parent() -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def run_python(arguments: list[str], log: str) -> int:
    command = [sys.executable, *arguments]
    child = subprocess.Popen(command, env=environment(log), preexec_fn=die_with_parent)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the child as well.
    signal.signal(signal.SIGTERM, lambda number, _: child.send_signal(number))
    status = child.wait()
    return status if status >= 0 else 128 - status


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__, file=sys.stdout if arguments else sys.stderr)
        return 0 if arguments else 2
    with tempfile.NamedTemporaryFile("r", prefix="cuda-double-") as log:
        status = run_python(arguments, log.name)
        violations = Counter(log.read().splitlines())
    for violation, count in violations.items():
        repeats = f" ({count} times)" if count > 1 else ""
        print(f"CUDA rule broken in {violation}{repeats}", file=sys.stderr)
    return status or (VIOLATION_STATUS if violations else 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
