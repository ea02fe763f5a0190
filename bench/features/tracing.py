"""What tracing costs and which leaks it finds, beside Memray.

    python bench features tracing [--rounds N] [PROGRAM ...]

Each round runs a program in fresh processes, in a shuffled order, traced and not. A ratio is the
median, over the rounds, of a traced run's time over the untraced one's on the same allocator:
Memray cannot see inside a pool, so it runs on the system's. "Work" is the time after the imports,
and "process" is all of it, with starting the tracer and saving its file.

A program marks each line that leaks with "# leaks". mempool names the lines in `growing`. Memray
has no such view, so it is credited with every line but an import that still holds 4 MiB at the end.
Lines found are those of the worst round, and so are wrong lines and the unexplained share.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import median

import memray
from contenders import ONE_THREAD
from reporting import print_table

HERE = Path(__file__).resolve().parent
PROGRAMS = [
    HERE / "traced_job.py",
    HERE.parent / "workloads/arrays/small_ode.py",
    *sorted(HERE.parent.glob("workloads/leaks/*.py")),
]
MEMPOOL = [sys.executable, "-m", "mempool"]
LEAST_LEAK = 4 * 2**20

WRAPPER = """
import ast, sys, time
{start}
path = sys.argv.pop()
tree, names = ast.parse(open(path).read()), dict(__name__="__main__")
imports = [each for each in tree.body if isinstance(each, (ast.Import, ast.ImportFrom))]
exec(compile(ast.Module(imports, []), path, "exec"), names)
began = time.perf_counter()
exec(compile(tree, path, "exec"), names)
print(time.perf_counter() - began)
{stop}
"""
PLAIN = WRAPPER.format(start="", stop="")
UNDER_MEMRAY = WRAPPER.format(
    start="import memray; tracker = memray.Tracker('trace'); tracker.__enter__()",
    stop="tracker.__exit__(None, None, None)",
)
MODES = {
    "pool": [*MEMPOOL, "run", "-c", PLAIN],
    "mempool": [*MEMPOOL, "run", "--trace", "trace", "-c", PLAIN],
    "stock": [sys.executable, "-c", PLAIN],
    "Memray": [sys.executable, "-c", UNDER_MEMRAY],
}
BASELINES = {"mempool": "pool", "Memray": "stock"}


def named_by_memray(trace: Path, program: Path) -> set[int]:
    held: Counter[int] = Counter()
    with memray.FileReader(trace) as reader:
        for record in reader.get_leaked_allocation_records():
            lines = (line for _, file, line in record.stack_trace() if file == str(program))
            held[next(lines, 0)] += record.size
    source = ["import", *program.read_text().splitlines()]
    named = {line for line, nbytes in held.items() if nbytes >= LEAST_LEAK}
    return {line for line in named if not source[line].startswith(("import", "from"))}


def run(mode: str, program: Path, folder: Path) -> dict[str, float]:
    trace = folder / "trace"
    trace.unlink(missing_ok=True)
    began = time.perf_counter()
    output = subprocess.check_output(
        [*MODES[mode], str(program)], cwd=folder, env=os.environ | ONE_THREAD, text=True
    )
    figures = {"process": time.perf_counter() - began, "work": float(output.split()[-1])}
    if mode == "mempool":
        report = json.loads(subprocess.check_output([*MEMPOOL, "report", "--json", trace]))
        figures["unexplained"] = report["unexplained_bytes"] / report["peak_resident_bytes"]
        named = {row["line"] for row in report["growing"]}
    elif mode == "Memray":
        named = named_by_memray(trace, program)
    else:
        return figures
    leaks = leaking_lines(program)
    found = {"found": len(named & leaks), "wrong": len(named - leaks)}
    return figures | found | {"size": trace.stat().st_size}


def leaking_lines(program: Path) -> set[int]:
    lines = enumerate(program.read_text().splitlines(), 1)
    return {number for number, text in lines if text.endswith("# leaks")}


def race(program: Path, rounds: int, folder: Path) -> list[list[str]]:
    runs: dict[str, list[dict[str, float]]] = {mode: [] for mode in MODES}
    for _ in range(rounds):
        for mode in random.sample(list(MODES), len(MODES)):
            runs[mode].append(run(mode, program, folder))
    rows = []
    for mode, baseline in BASELINES.items():
        pairs = list(zip(runs[mode], runs[baseline], strict=True))
        work, process = (
            [traced[name] / plain[name] for traced, plain in pairs] for name in ("work", "process")
        )
        unexplained = [each["unexplained"] for each in runs[mode] if "unexplained" in each]
        rows.append(
            [
                program.stem,
                mode,
                f"{median(work):.2f} ({min(work):.2f} to {max(work):.2f})",
                f"{median(process):.2f}",
                f"{median(each['size'] for each in runs[mode]) / 2**20:.2f}",
                f"{min(each['found'] for each in runs[mode])} of {len(leaking_lines(program))}",
                str(max(each["wrong"] for each in runs[mode])),
                f"{max(unexplained):.0%}" if unexplained else "",
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure what tracing costs, and what it finds.")
    parser.add_argument("programs", nargs="*", type=Path, default=PROGRAMS)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            row
            for program in options.programs
            for row in race(program.resolve(), options.rounds, Path(folder))
        ]
    columns = "work", "process", "file, MiB", "leaks found", "wrong lines", "unexplained"
    print_table(["program", "tracer", *columns], rows)


if __name__ == "__main__":
    main()
