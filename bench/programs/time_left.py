"""How much of each workload's time any allocator could still save.

Samples the timed part of each program with Linux's `perf`, under stock NumPy and under mempool.
Time in the kernel is almost all page faults and mapping calls. Needs the right to sample it.
The pool's own threads are left out, since the program does not wait for them.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from contenders import MEMPOOL, STOCK, WORKLOADS, Contender
from reporting import print_table
from tqdm import tqdm

# The programs print at once when their timed part ends, so this tells when that was.
WRAPPER = "import runpy, sys, time; runpy.run_path(sys.argv[1]); print(time.monotonic())"
SAMPLE = re.compile(r"(\S.*?) +(\d+\.\d+):(.*)")
MALLOC = re.compile(r"malloc|calloc|realloc|_int_free|cfree|unlink_chunk|default_free")


def shares(contender: Contender, workload: Path, data: Path) -> list[float]:
    """Return the shares of samples that fell in the kernel and in allocator calls."""
    python = [sys.executable, *contender.launcher, "-c", WRAPPER, str(workload)]
    record = ["perf", "record", "-q", "-k", "monotonic", "-e", "cpu-clock", "-o", str(data)]
    # Memory that has been free for seconds can be fifty times slower to fault in.
    subprocess.check_output(python, env=contender.environment, cwd=data.parent)
    output = subprocess.check_output([*record, *python], env=contender.environment, cwd=data.parent)
    result, finished = output.splitlines()
    end = float(finished)
    start = end - json.loads(result)["seconds"]
    script = ["perf", "script", "-i", str(data), "-F", "comm,time,ip,sym,dso"]
    places: Counter[str] = Counter()
    for line in subprocess.check_output(script, text=True).splitlines():
        thread, when, where = SAMPLE.findall(line)[0]
        if start <= float(when) <= end and not thread.startswith("mempool"):
            allocator = "mempool/_core" in where or "libmempool" in where or MALLOC.search(where)
            places["kernel" if "[kernel" in where else "allocator" if allocator else "work"] += 1
    return [places[place] / places.total() for place in ("kernel", "allocator")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=WORKLOADS / "arrays")
    workloads = sorted(parser.parse_args().folder.resolve().glob("*.py"))
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        for workload in tqdm(workloads, leave=False):
            data = Path(folder, "perf.data")
            rows[workload.stem] = [
                s for each in (STOCK, MEMPOOL) for s in shares(each, workload, data)
            ]
    rows["mean"] = [sum(column) / len(rows) for column in zip(*rows.values(), strict=True)]
    print_table(
        ["Share of time", "stock: kernel", "allocator", "mempool: kernel", "allocator"],
        [[name, *(f"{share:.1%}" for share in row)] for name, row in rows.items()],
    )


if __name__ == "__main__":
    main()
