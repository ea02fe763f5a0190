"""Runs other projects' own tests with and without the pool, and compares the outcomes.

    python tests/upstream.py [SUITE ...]

A suite is a name below, "cpython", or any importable test module. Exit status 1 means that a
test fails only under the pool. NumPy's tests need pytest, hypothesis, meson, ninja and setuptools.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy

SUITES = {
    "numpy-core": ["numpy.core" if numpy.__version__.startswith("1.") else "numpy._core"],
    "numpy-rest": [
        f"numpy.{part}" for part in ("lib", "linalg", "fft", "random", "ma", "polynomial")
    ],
    "scipy": [
        f"scipy.{part}" for part in ("ndimage", "fft", "interpolate", "spatial", "sparse.csgraph")
    ],
    "pandas": [
        f"pandas.tests.{part}" for part in ("reshape", "internals", "resample", "test_algos")
    ],
    "sklearn": [
        f"sklearn.{part}" for part in ("preprocessing", "cluster", "decomposition", "tree")
    ],
}
CPYTHON = [
    "thread",
    "threading",
    "fork1",
    "subprocess",
    "ctypes",
    "mmap",
    "pickle",
    "zlib",
    "bz2",
    "lzma",
]
# These assert that the default handler has NumPy's own name.
EXPECTED_FAILURES = ("test_default_policy_singleton", "test_context_locality")


def outcomes(launcher, modules):
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        pytest = ["-m", "pytest", "-q", "--tb=no", "-m", "not slow", f"--junitxml={report}"]
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(
            [
                sys.executable,
                *launcher,
                *pytest,
                "--continue-on-collection-errors",
                "--pyargs",
                *modules,
            ],
            cwd=folder,
            env={**os.environ, "PATH": path, "OPENBLAS_NUM_THREADS": "1"},
            stdout=sys.stderr,
        )
        if not report.exists():
            sys.exit(f"the tests of {' '.join(modules)} crashed")
        results = {}
        for case in ElementTree.parse(report).iter("testcase"):
            tags = {child.tag for child in case}
            outcome = "skipped" if "skipped" in tags else "passed"
            name = f"{case.get('classname')}.{case.get('name')}"
            results[name] = "failed" if tags & {"failure", "error"} else outcome
        return results


def cpython_passes():
    """CPython's tests have a runner of their own, and are expected to pass as they are."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "mempool", "run", "-m", "test", "--timeout=300"]
        return subprocess.call([*command, *(f"test_{name}" for name in CPYTHON)], cwd=folder) == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("suites", nargs="*", help=f"by default cpython, {', '.join(SUITES)}")
    status = 0
    for suite in parser.parse_args().suites or [*SUITES, "cpython"]:
        if suite == "cpython":
            status |= not cpython_passes()
            continue
        modules = SUITES.get(suite, [suite])
        pooled = outcomes(["-m", "mempool", "run"], modules)
        passed = list(pooled.values()).count("passed")
        failed = [name for name in pooled if pooled[name] == "failed"]
        new = [name for name in failed if not name.endswith(EXPECTED_FAILURES)]
        if new:  # Only then is there anything to compare.
            stock = outcomes([], modules)
            new = [name for name in new if stock.get(name) != "failed"]
        print(
            f"{suite}: {passed} passed, {len(failed)} failed, {len(new)} unexpectedly",
            *new,
            sep="\n  ",
        )
        status |= bool(new) or not passed
    return status


if __name__ == "__main__":
    sys.exit(main())
