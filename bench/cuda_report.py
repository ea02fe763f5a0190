"""Runs every hardware test and the CUDA races, offline and in 15 minutes, and writes a report.

    python bench/cuda_report.py
    python tests/cuda_double/run.py bench/cuda_report.py

It needs the extra `test`. The status is 1 if any part failed or ran out of time.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from reporting import RESULTS

ROOT = Path(__file__).resolve().parents[1]
DESCRIBE = """
import ctypes, platform, cupy, mempool
driver, name = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(100)
print("mempool", mempool.__version__, "CuPy", cupy.__version__, "Python", platform.python_version())
print("driver", cupy.cuda.runtime.driverGetVersion())
for ordinal in range(cupy.cuda.runtime.getDeviceCount()):
    driver.cuDeviceGetName(name, 100, ordinal)
    print(f"cuda:{ordinal}", name.value.decode())
"""


def run(arguments: list[str | Path], seconds: int, folder: str) -> tuple[str, str]:
    """Return the verdict and the output."""
    child = subprocess.Popen(
        [sys.executable, "-u", *arguments],
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"TQDM_DISABLE": "1"},
        start_new_session=True,
    )
    start = time.monotonic()
    try:
        output = child.communicate(timeout=seconds)[0]
    except BaseException as error:
        os.killpg(child.pid, signal.SIGKILL)  # The tests' own children hold the device.
        if not isinstance(error, subprocess.TimeoutExpired):
            raise
        return f"FAILED: stopped after {seconds} s", child.communicate()[0]
    verdict = "FAILED" if child.returncode else "passed"
    return f"{verdict} in {time.monotonic() - start:.0f} s", output


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default=RESULTS / "cuda-report.md")
    parser.add_argument("-k", default="", metavar="EXPRESSION", help="selects tests, as in pytest")
    parser.add_argument("--rounds", default="3", help="of the race on programs")
    options = parser.parse_args()
    tests = [
        "-m",
        "pytest",
        "-n0",
        "-qrsfE",
        "-m",
        "hardware",
        "-k",
        options.k,
        ROOT / "tests/cuda",
    ]
    parts = {
        "Machine": (["-c", DESCRIBE], 20),
        "Hardware tests": (tests, 630),
        "Allocators": ([ROOT / "bench", "cuda", "pools", "--cases-only"], 40),
        "Programs": ([ROOT / "bench", "cuda", "programs", "--rounds", options.rounds], 200),
    }
    report, failed = "# mempool on CUDA\n", False
    if "CUDA_DOUBLE_LOG" in os.environ:
        report += "\n**This ran on the driver's double, and says nothing of a GPU.**\n"
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for title, (arguments, seconds) in parts.items():
        # In the clone, its unbuilt source would be imported instead of the installed package.
        with tempfile.TemporaryDirectory() as elsewhere:
            verdict, output = run(arguments, seconds, elsewhere)
        print(f"{title}: {verdict}", flush=True)
        failed |= verdict.startswith("FAILED")
        indented = "".join(f"    {line}\n" for line in output.splitlines())
        report += f"\n## {title}: {verdict}\n\n{indented}"
        options.output.write_text(report)
    print(f"The report is in {options.output}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
