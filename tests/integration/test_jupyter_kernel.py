import json
import os
import subprocess
import sys

import numpy as np
import pytest

manager = pytest.importorskip("jupyter_client.manager")
pytest.importorskip("ipykernel")


@pytest.fixture
def start_kernel():
    started = []

    def start(**options):
        started.extend(manager.start_new_kernel(**options))

        def run(cell, status="ok"):
            shown = []
            reply = started[1].execute_interactive(cell, timeout=60, output_hook=shown.append)
            assert reply["content"]["status"] == status, reply["content"]
            return [each["content"]["data"] for each in shown if "data" in each["content"]]

        return run

    yield start
    if started:
        started[1].stop_channels()
        started[0].shutdown_kernel(now=True)


def test_the_extension_pools_later_cells_and_traces_one(start_kernel, tmp_path):
    run = start_kernel(cwd=tmp_path)
    run("%load_ext mempool")
    run("import asyncio, mempool, numpy as np; await asyncio.sleep(0)")
    run("await asyncio.sleep(0); assert mempool.default_pool().owns(np.ones(10))")
    report, result = run("%%mempool --save cell.json\nkept = np.ones(2**20)\nlen(kept)")
    assert "kept = np.ones(2**20)" in report["text/html"] and "8.00 MiB" in report["text/plain"]
    assert result["text/plain"] == "1048576" and (tmp_path / "cell.json").exists()
    [report] = run("%%mempool\ncopy = kept.copy()\n1 / 0", "error")
    assert "ended by ZeroDivisionError" in report["text/html"]
    assert run("%%mempool --fast\npass", "error") == []


@pytest.mark.linux
def test_a_cell_sees_a_library_with_its_own_allocator_and_is_named(start_kernel, tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    pytest.importorskip("pandas")
    table = pytest.importorskip("pyarrow").table({name: np.arange(2.0**21) for name in "abcdefgh"})
    parquet.write_table(table, tmp_path / "table.parquet", use_dictionary=False)
    run = start_kernel(cwd=tmp_path)
    run("%load_ext mempool\nimport pandas as pd, pyarrow.dataset")
    [report] = run("%%mempool\nname = 'table.parquet'\nframe = pd.read_parquet(name)")
    row = report["text/plain"].split("Lines holding the peak")[1].splitlines()[2]
    assert row.endswith("Cell In[2], line 3 in <module>")
    assert float(row.split()[0].lstrip("~")) > 100 and "keeps growing" not in report["text/plain"]


def test_a_kernel_with_the_variables_of_env_is_pooled(start_kernel):
    printed = subprocess.check_output([sys.executable, "-m", "mempool", "env", "--format=json"])
    variables = json.loads(printed)
    run = start_kernel(env=os.environ | variables)
    run("import mempool, numpy as np; assert mempool.default_pool().owns(np.ones(10))")
    if "LD_PRELOAD" in variables:
        run("block = bytearray(2**24); assert mempool.process_stats().native_bytes >= 2**24")
