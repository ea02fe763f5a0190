import pytest

manager = pytest.importorskip("jupyter_client.manager")
pytest.importorskip("ipykernel")


def test_install_in_one_cell_holds_in_later_ones():
    kernel, client = manager.start_new_kernel()
    try:
        for cell in (
            "import asyncio, mempool; await asyncio.sleep(0); pool = mempool.install()",
            "import numpy as np; assert pool.owns(np.ones(10))",
            "await asyncio.sleep(0); assert pool.owns(np.ones(10))",
        ):
            assert client.execute_interactive(cell, timeout=60)["content"]["status"] == "ok"
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
