"""Compares Arrow's own memory pool with the system's, both under `mempool run`.

Times are medians over rounds of the ratio within a round. Memory is the median, in MiB.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from contenders import MEMPOOL
from reporting import print_table

JOBS = {
    "read Parquet": "pq.read_table(path)",
    "read into pandas": "pq.read_table(path).to_pandas()",
    "join": "table.join(names, 'key')",
    "group by": "table.group_by(['key', 'word']).aggregate([('x', 'mean'), ('y', 'max')])",
    "filter and sort": "table.filter(pc.field('x') > 0.5).sort_by('y')",
}
PROGRAM = """
import json, sys, time
import pandas, pyarrow as pa, pyarrow.compute as pc, pyarrow.parquet as pq

path, job = sys.argv[1:]
if "table." in job:
    table = pq.read_table(path)
    names = pa.table({"key": range(50_000), "name": [f"name {key}" for key in range(50_000)]})
start = time.perf_counter()
for _ in range(4):
    eval(job)
seconds = time.perf_counter() - start
print(flush=True)
time.sleep(5)
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
print(json.dumps([seconds, *(int(status[name].split()[0]) / 1024 for name in ("VmHWM", "VmRSS"))]))
"""


def write_table(path: str, rows: int = 2_000_000) -> None:
    rng = np.random.default_rng(0)
    words = pa.array([f"word number {number}" for number in range(20)])
    columns = {
        "key": rng.integers(0, 50_000, rows),
        "word": words.take(rng.integers(0, len(words), rows)),
        "text": pa.array(rng.integers(0, 2**60, rows)).cast(pa.string()),
        "x": rng.random(rows),
        "y": rng.random(rows),
    }
    pq.write_table(pa.table(columns), path, row_group_size=250_000)


def start(pool: str, path: str, job: str) -> subprocess.Popen[str]:
    """Return once the program has come to its pause."""
    contender = replace(
        MEMPOOL, variables={"ARROW_DEFAULT_MEMORY_POOL": pool, "OMP_NUM_THREADS": "2"}
    )
    process = contender.start("-c", PROGRAM, path, job)
    assert process.stdout is not None
    process.stdout.readline()
    return process


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    pools = [pa.default_memory_pool().backend_name, "system"]
    rows = []
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        write_table(file.name)
        for name, job in JOBS.items():
            rounds = [
                [start(pool, file.name, job) for pool in pools] for _ in range(options.rounds)
            ]
            runs = np.array(
                [[json.loads(each.communicate()[0]) for each in pair] for pair in rounds]
            )
            own, system = np.median(runs, axis=0)
            time_ratio = statistics.median(runs[:, 1, 0] / runs[:, 0, 0])
            memory = [f"{system[column]:.0f} / {own[column]:.0f}" for column in (1, 2)]
            rows.append([name, f"{time_ratio:.2f}", *memory])
    print_table([f"system / {pools[0]}", "Time", "Peak MiB", "At rest MiB"], rows)


if __name__ == "__main__":
    main()
