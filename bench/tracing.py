"""What tracing costs and how much it sees, beside Memray.

    python bench/tracing.py [--rounds N] [PROGRAM ...]

Each round runs a program in fresh processes, in a shuffled order, traced and not. A ratio is the
median, over the rounds, of a traced run's time over the untraced one's on the same allocator:
Memray cannot see inside a pool, so it runs on the system's. The share is the traced peak over the
growth of resident memory, both from the end of the imports. Blocks that are never written can
take it past 100%.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import memray
from contenders import ONE_THREAD
from reporting import print_table

import mempool

HERE = Path(__file__).resolve().parent
PROGRAMS = [HERE / "traced_job.py", HERE / "workloads/small_ode.py"]
POOLED = ["-m", "mempool", "run"]

# Imports come first, so that neither time nor growth includes them.
WRAPPER = """
import ast, json, runpy, sys
for statement in ast.parse(open(sys.argv[1]).read()).body:
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        exec(ast.unparse(statement), {{}})
def status(name):
    return int(open("/proc/self/status").read().split(name)[1].split()[0]) * 1024
{setup}
before = status("VmRSS:")
runpy.run_path(sys.argv.pop(), run_name="__main__")
print(json.dumps(dict(growth=status("VmHWM:") - before)))
"""
MEMRAY = "import memray; (tracker := memray.Tracker('peer')).__enter__()"
MODES = {
    "pool": (POOLED, ""),
    "mempool": ([*POOLED, "--trace", "run.json"], ""),
    "stock": ([], ""),
    "Memray": ([], MEMRAY),
}
BASELINES = {"mempool": "pool", "Memray": "stock"}


def traced_peak(mode: str, folder: Path) -> int:
    if mode == "Memray":
        with memray.FileReader(folder / "peer") as reader:
            return reader.metadata.peak_memory
    # Only what runpy.run_path led to: the imports' blocks are not part of the growth.
    data = mempool.Trace.load(folder / "run.json")._data
    in_program: list[bool] = []
    for site in data.sites:
        is_entry = site.frame is not None and data.frames[site.frame].function == "run_path"
        in_program.append(is_entry or (site.parent is not None and in_program[site.parent]))
    return sum(site.peak_bytes for site, ours in zip(data.sites, in_program, strict=True) if ours)


def run(mode: str, program: Path, folder: Path) -> dict[str, float]:
    launcher, setup = MODES[mode]
    (folder / "peer").unlink(missing_ok=True)
    command = [sys.executable, *launcher, "-c", WRAPPER.format(setup=setup), str(program)]
    output = subprocess.check_output(command, cwd=folder, env=os.environ | ONE_THREAD, text=True)
    figures = {
        key: value for line in output.splitlines() for key, value in json.loads(line).items()
    }
    if mode in BASELINES:
        figures["share"] = traced_peak(mode, folder) / max(figures["growth"], 1)
    return figures


def race(program: Path, rounds: int, folder: Path) -> list[list[str]]:
    runs: dict[str, list[dict[str, float]]] = {mode: [] for mode in MODES}
    for _ in range(rounds):
        for mode in random.sample(list(MODES), len(MODES)):
            runs[mode].append(run(mode, program, folder))
    if len({repr(each["checksum"]) for mode in ("pool", "mempool") for each in runs[mode]}) > 1:
        raise SystemExit(f"{program.stem} gave different results")
    rows = []
    for mode, baseline in BASELINES.items():
        pairs = zip(runs[mode], runs[baseline], strict=True)
        ratios = [traced["seconds"] / plain["seconds"] for traced, plain in pairs]
        growth, share = (
            statistics.median(each[name] for each in runs[mode]) for name in ("growth", "share")
        )
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        figures = (
            f"{statistics.median(ratios):.3f}",
            spread,
            f"{growth / 2**20:.0f}",
            f"{share:.0%}",
        )
        rows.append([program.stem, mode, *figures])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what tracing costs, and what it sees.")
    parser.add_argument("programs", nargs="*", type=Path, default=PROGRAMS)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            row
            for program in options.programs
            for row in race(program.resolve(), options.rounds, Path(folder))
        ]
    print_table(
        ["program", "tracer", "time / untraced", "range", "growth, MiB", "share seen"], rows
    )


if __name__ == "__main__":
    main()
