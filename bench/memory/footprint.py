"""Compares peak RSS, idle RSS and time with stock Python's, on programs that tempt a pool to hoard.

The rule is 1.10 times stock's memory plus 16 MiB, and 1.25 times its time plus 0.1 s. A figure's
score is its share of that allowance, so 1 is the limit. Figures are medians of the rounds.

With --services, idle memory is judged against the lower of stock's and jemalloc's, after the 12 s
that jemalloc needs.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from contenders import MEMPOOL, STOCK, WORKLOADS, Contender, lean_jemalloc
from footprint_program import phases
from reporting import print_table
from tqdm import tqdm

HERE = Path(__file__).resolve().parent
ALLOWED = {"peak": (1.10, 16), "idle": (1.10, 16), "seconds": (1.25, 0.1)}
MEASURE = """
import json, runpy, sys, time
run = runpy.run_path(sys.argv[2])["run"]
start = time.perf_counter()
held = run(*map(int, sys.argv[3:]))
seconds = time.perf_counter() - start
print(flush=True)
time.sleep(int(sys.argv[1]))
status = dict(line.split(":", 1) for line in open("/proc/self/status"))
peak, idle = (int(status[field].split()[0]) / 1024 for field in ("VmHWM", "VmRSS"))
print(json.dumps({"peak": peak, "idle": idle, "seconds": seconds}))
"""


def start(contender: Contender, program: list[str]) -> subprocess.Popen[str]:
    """Return once the program has come to its pause, which the next one need not wait for."""
    process = contender.start("-c", MEASURE, *program)
    assert process.stdout is not None
    process.stdout.readline()
    return process


def finish(processes: list[subprocess.Popen[str]]) -> dict[str, float]:
    runs = [json.loads(process.communicate()[0]) for process in processes]
    return {figure: statistics.median(run[figure] for run in runs) for figure in ALLOWED}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, metavar=("FIRST", "END"), help="generate")
    parser.add_argument("--services", action="store_true")
    parser.add_argument("--only", nargs="*", help="names or seeds")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    folder = WORKLOADS / ("services" if options.services else "footprint")
    pause = "12" if options.services else "5"
    contenders = [STOCK, MEMPOOL, *([lean_jemalloc()] if options.services else [])]
    programs = {path.stem: [str(path)] for path in sorted(folder.glob("*.py"))}
    if options.seeds:
        generator = str(HERE / "footprint_program.py")
        programs = {str(seed): [generator, str(seed)] for seed in range(*options.seeds)}
    programs = {name: programs[name] for name in options.only or programs}

    started = {}
    for name, program in tqdm(programs.items(), unit="program", disable=None):
        rounds = [
            [start(each, [pause, *program]) for each in contenders] for _ in range(options.rounds)
        ]
        started[name] = list(zip(*rounds, strict=True))
    rows, scores, idle_ratios = [], {}, []
    for name, sides in started.items():
        stock, pooled, *others = (finish(list(side)) for side in sides)
        stock["idle"] = min(figures["idle"] for figures in [stock, *others])
        idle_ratios.append(pooled["idle"] / stock["idle"])
        shares = {
            key: pooled[key] / (ratio * stock[key] + slack)
            for key, (ratio, slack) in ALLOWED.items()
        }
        scores[name] = max((share, figure) for figure, share in shares.items())
        cells = [
            f"{pooled[key]:.{digits}f} / {stock[key]:.{digits}f}"
            for key, digits in zip(ALLOWED, (0, 0, 2), strict=True)
        ]
        rows.append([name, *cells, "{:.2f} {}".format(*scores[name])])
    if not options.seeds or options.only:
        print_table(["mempool / reference", "Peak MiB", "Idle MiB", "Seconds", "Score"], rows)

    worst = max(scores, key=scores.__getitem__)
    over = [name for name, (score, _) in scores.items() if score > 1]
    print(f"{len(scores) - len(over)} of {len(scores)} are within the rule.")
    score, figure = scores[worst]
    print(f"The highest score is {score:.2f}, for the {figure} of `{worst}`.")
    print(f"Idle memory is {statistics.geometric_mean(idle_ratios):.2f} times the reference.")
    for name in (over or [worst]) if options.seeds else []:
        print(*next(row for row in rows if row[0] == name), sep=" | ", file=sys.stderr)
        print("", *phases(int(name)), sep="\n  ", file=sys.stderr)


if __name__ == "__main__":
    main()
