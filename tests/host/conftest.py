import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import os, sys, time
import numpy as np
import mempool

MIB = 1 << 20

def resident():
    with open("/proc/self/statm", "rb", buffering=0) as statm:  # a buffer would be traffic
        return int(statm.read().split()[1]) * os.sysconf("SC_PAGESIZE")
"""


@pytest.fixture(autouse=True)
def untuned_malloc(monkeypatch):
    """Dask's tests leave this set, which would change what stock does."""
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)


@pytest.fixture
def isolated():
    """Runs code in a new interpreter, where install(), limits and RSS are its own."""

    def run(code, *arguments, env=None):
        command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    return run
