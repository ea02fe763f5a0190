import os
from pathlib import Path

import pytest

import mempool

IS_PORTABLE = not Path(mempool.get_library()).with_name("libmempool_preload.so").exists()

# Tests run in parallel already, and OpenBLAS's threads spin in each interpreter that they start.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    if IS_PORTABLE and item.get_closest_marker("linux"):
        pytest.skip("mempool was built with its portable back end")
