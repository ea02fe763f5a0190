"""What tracing costs, beside memray and tracemalloc.

    python bench/tracing.py [--repeats N] [--only WORKLOAD ...] [--no-peers] [--json FILE]

Every mode runs each workload in a fresh process, with BLAS on one thread. The modes take turns,
and the best of each one's repeats counts. Ratios are to an untraced run on the same allocator.
"off" is the pool after a trace has ended, so its distance from 1 also shows the noise.
"mempool/stock" is a traced run over an untraced one on NumPy's own allocator.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from contenders import ONE_THREAD, print_table

POOLED = ["-m", "mempool", "run"]
OVER_STOCK = "mempool/stock"
ALLOCATIONS = 10_000_000

# Imports come first, so that no tracer spends the benchmark's time on them.
WRAPPER = """
import ast, runpy, sys
for statement in ast.parse(open(sys.argv[1]).read()).body:
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        exec(ast.unparse(statement), {{}})
{setup}
runpy.run_path(sys.argv.pop(), run_name="__main__")
"""


class Mode(NamedTuple):
    launcher: list[str]
    setup: str = ""
    baseline: str | None = None


# memray cannot see inside a pool, so the peers run on NumPy's own allocator, as their users do.
MODES = {
    "pool": Mode(POOLED),
    "off": Mode(POOLED, "import mempool\nwith mempool.trace(): pass", "pool"),
    "mempool": Mode([*POOLED, "--trace", "run.json"], "", "pool"),
}
PEER_MODES = {
    "stock": Mode([]),
    "memray": Mode([], "import memray; (tracker := memray.Tracker('peer')).__enter__()", "stock"),
    "tracemalloc": Mode([], "import tracemalloc; tracemalloc.start(25)", "stock"),
}

MANY_ALLOCATIONS = f"""
import numpy as np
window = [None] * 1000
for step in range({ALLOCATIONS}):
    window[step % 1000] = np.empty(1 + step % 97)
"""

SPAN_COST = """
import timeit, mempool
def enter():
    with mempool.span("step"):
        pass
def best_ns():
    return min(timeit.repeat(enter, number=10_000, repeat=9)) / 10_000 * 1e9
outside = best_ns()
with mempool.trace():
    print(outside, best_ns())
"""


def run(arguments: list[str], folder: Path) -> tuple[str, float, int]:
    """Return what `python ARGUMENTS` prints, its wall time and its peak resident bytes."""
    start = time.perf_counter()
    command, environment = [sys.executable, *arguments], os.environ | ONE_THREAD
    with subprocess.Popen(
        command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"this failed: {' '.join(command)}")
    return output, time.perf_counter() - start, usage.ru_maxrss * 1024


def race(workload: Path, modes: dict[str, Mode], repeats: int, folder: Path) -> dict[str, float]:
    """Return each mode's time over the untraced one's, and the seconds added to the process."""
    timed: dict[str, list[float]] = {mode: [] for mode in modes}
    untimed: dict[str, list[float]] = {mode: [] for mode in modes}
    checksums = set()
    for _ in range(repeats):
        for mode, (launcher, setup, _) in modes.items():
            (folder / "peer").unlink(missing_ok=True)
            code = WRAPPER.format(setup=setup)
            output, wall, _ = run([*launcher, "-c", code, str(workload)], folder)
            result = json.loads(output)
            timed[mode].append(result["seconds"])
            untimed[mode].append(wall - result["seconds"])
            if launcher:
                checksums.add(repr(result["checksum"]))
    if len(checksums) > 1:
        raise SystemExit(f"{workload.stem} gave different results: {checksums}")
    ratios = {
        name: min(timed[name]) / min(timed[mode.baseline])
        for name, mode in modes.items()
        if mode.baseline
    }
    if "stock" in modes:
        ratios[OVER_STOCK] = min(timed["mempool"]) / min(timed["stock"])
    return {**ratios, "start_and_save_seconds": min(untimed["mempool"]) - min(untimed["pool"])}


def long_run(folder: Path) -> dict[str, float]:
    _, plain_seconds, plain_bytes = run([*POOLED, "-c", MANY_ALLOCATIONS], folder)
    _, seconds, resident = run([*POOLED, "--trace", "long.json", "-c", MANY_ALLOCATIONS], folder)
    run(["-m", "mempool", "report", "long.json", "--html", "long.html"], folder)
    outside, inside = map(float, run([*POOLED, "-c", SPAN_COST], folder)[0].split())
    return {
        "traced process, peak MiB": resident / 2**20,
        "untraced process, peak MiB": plain_bytes / 2**20,
        "trace file, MiB": (folder / "long.json").stat().st_size / 2**20,
        "page, MiB": (folder / "long.html").stat().st_size / 2**20,
        "added per allocation and free, ns": (seconds - plain_seconds) / ALLOCATIONS * 1e9,
        "span outside a trace, ns": outside,
        "span inside a trace, ns": inside,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what tracing costs.")
    parser.add_argument("--workloads", type=Path, default=Path(__file__).with_name("workloads"))
    parser.add_argument("--only", nargs="+", metavar="WORKLOAD")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-peers", action="store_true", help="skip memray and tracemalloc")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    found = sorted(options.workloads.resolve().glob("*.py"))
    workloads = [path for path in found if not options.only or path.stem in options.only]
    if not workloads:
        parser.error(f"no such workload in {options.workloads}")
    modes = MODES if options.no_peers else MODES | PEER_MODES
    columns = [name for name, mode in modes.items() if mode.baseline]
    columns += [OVER_STOCK] if "stock" in modes else []

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for workload in workloads:
            print(f"timing {workload.stem}", file=sys.stderr)
            results[workload.stem] = race(workload, modes, options.repeats, Path(folder))
        rows = results.values()
        means = {mode: statistics.geometric_mean(row[mode] for row in rows) for mode in columns}
        print_table(
            ["time / untraced", *columns],
            [
                [name, *(f"{ratios[mode]:.3f}" for mode in columns)]
                for name, ratios in {**results, "geometric mean": means}.items()
            ],
        )
        fixed = statistics.median(row["start_and_save_seconds"] for row in rows)
        print(f"Starting and saving a trace, median: {fixed:.3f} s\n", flush=True)
        figures = long_run(Path(folder))
    print_table(
        [f"{ALLOCATIONS:,} allocations, and spans", "Figure"],
        [[name, f"{figure:.1f}"] for name, figure in figures.items()],
    )
    if options.json:
        document = {"workloads": results, "geometric_mean": means, "long_run": figures}
        options.json.write_text(json.dumps(document, indent=2))


if __name__ == "__main__":
    main()
