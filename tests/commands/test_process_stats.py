"""The whole process: `--stats`, `process_stats()` and `trim()`."""

import dataclasses
import re
import signal

import numpy as np
import pytest

import mempool


@pytest.mark.linux
def test_process_stats_count_arrays_and_trim_empties_every_cache():
    pool, resources = mempool.Pool(), mempool.ResourceManager()
    before = mempool.process_stats()
    with pool:
        array = np.ones(2**21)
    now = mempool.process_stats()
    assert now.array_bytes - before.array_bytes == array.nbytes <= now.resident_bytes
    assert [line.split()[0] for line in str(now).splitlines()] == list(dataclasses.asdict(now))
    with pytest.raises(dataclasses.FrozenInstanceError):
        now.array_bytes = 0
    with resources.borrow(2**17, zero=True):
        del array
    mempool.trim()
    assert pool.stats().cached_bytes == resources.idle_bytes == 0
    assert mempool.process_stats().resident_bytes < now.resident_bytes - 2**23


def test_native_blocks_are_neither_limited_nor_counted_as_arrays(command):
    code = "import mempool, numpy; b = bytearray(2**25); print(mempool.stats().peak_usage < 2**20)"
    assert command("run", "--limit=1MiB", "-c", code).stdout == "True\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_each_worker_has_a_row_of_its_own_counts(command, write, tmp_path, method):
    write(
        "parent.py",
        f"""
        import multiprocessing, os, time, numpy as np
        def work(ready, stays):
            for _ in range(3):
                np.ones(2**19)
            ready.put(os.getpid())
            time.sleep(60 * stays)
        if __name__ == "__main__":
            for _ in range(5000):
                np.empty(2**20)
            context = multiprocessing.get_context("{method}")
            ready = context.SimpleQueue()
            for stays in False, True:
                worker = context.Process(target=work, args=(ready, stays))
                worker.start()
                print(ready.get())
                if stays:
                    worker.terminate()
                worker.join()
        """,
    )
    (tmp_path / "temporary").mkdir()
    result = command("run", "--stats", "parent.py", TMPDIR=tmp_path / "temporary")
    rows = [line.split() for line in result.stderr.split("for each process\n")[1].splitlines()[1:]]
    assert sorted(row[0] for row in rows[1:]) == sorted(result.stdout.split())
    assert [row[3] for row in rows] == ["8.00", "4.00", "4.00"]
    assert all(int(row[5]) < 1000 for row in rows[1:])
    assert "resident_bytes" in result.stderr and not any((tmp_path / "temporary").iterdir())


@pytest.mark.parametrize("option", ["--stats", "--trace=run.json", "--trace=run.html"])
def test_ctrl_c_keeps_its_exit_status(command, option):
    if option.endswith(".html"):
        pytest.importorskip("plotly")
    command("run", option, "-c", "raise KeyboardInterrupt", status=-signal.SIGINT)


@pytest.mark.linux
def test_the_statistics_open_with_what_the_pool_did(command):
    code = """if True:
        import mempool, numpy as np
        size = 100_000
        mempool.trim()
        mempool.reset_stats()
        for _ in range(1000):
            np.ones(2**20)
            b"x" * size
        mempool.trim()
    """
    state, reused, peak, gave_back = command("run", "--stats", "-c", code).stderr.split("\n")[:4]
    assert state == "mempool: the pool was on, for arrays and malloc's large blocks."
    share, total, arrays, blocks = map(float, re.findall(r"\d[\d.]*", reused.replace(",", "")))
    assert 99 < share <= 100 and total == arrays + blocks and 1000 <= blocks < 1010
    assert peak.endswith("8.00 MiB of arrays")
    assert 8 <= float(gave_back.split()[2]) < 20 and gave_back.split()[3] == "MiB"


def test_an_unused_pool_is_said_to_be(command):
    assert "no host memory was asked" in command("run", "--stats", "--arrays-only", "-c0").stderr
