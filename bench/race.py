"""Races stock NumPy, tuned glibc, mimalloc, jemalloc, tcmalloc and mempool on whole programs.

Every round runs each program once under each allocator, in a shuffled order. A machine's speed
drifts, and the best of several runs rewards luck, so a speed-up is the median over rounds of
stock's time in that round divided by the allocator's. Memory and faults are ratios of medians.
"""

import argparse
import json
import math
import os
import random
import statistics
import sys
import time
from pathlib import Path

from contenders import MEMPOOL, RESULTS, STOCK, Contender, describe_machine, peers, print_table
from tqdm import tqdm

WORKLOADS = Path(__file__).resolve().parent / "workloads"
MEASURES = {"seconds": "Speed-up", "peak_rss": "Peak RSS", "faults": "Page faults"}
DRAWN_RANGES = {"seconds": (0.5, 4), "peak_rss": (0.5, 2), "faults": (1 / 32, 4)}
HOPELESS = 8  # An allocator this many times slower than stock is not run again.

Sample = dict[str, float]
Ratios = dict[str, dict[str, float]]  # by workload, then by allocator


def run_once(contender: Contender, workload: Path) -> Sample | None:
    with contender.start(workload) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        return None
    return json.loads(output) | {"peak_rss": usage.ru_maxrss * 1024, "faults": usage.ru_minflt}


def race(
    workloads: list[Path], contenders: list[Contender], rounds: int, pause: float
) -> dict[str, dict[str, list[Sample]]]:
    samples: dict[str, dict[str, list[Sample]]] = {}
    shuffle = random.Random(0)
    with tqdm(total=len(workloads) * rounds, unit="round", disable=None) as progress:
        for workload in workloads:
            progress.set_description(workload.stem)
            # This run also warms the file cache.
            if (warm_up := run_once(STOCK, workload)) is None:
                progress.write(f"skipping {workload.stem}, which fails under stock NumPy")
                progress.update(rounds)
                continue
            samples[workload.stem] = {contender.name: [] for contender in contenders}
            for _ in range(rounds):
                for contender in shuffle.sample(contenders, len(contenders)):
                    earlier = samples[workload.stem][contender.name]
                    if earlier and earlier[0]["seconds"] > HOPELESS * warm_up["seconds"]:
                        continue
                    time.sleep(pause)
                    sample = run_once(contender, workload)
                    if sample is None:
                        sys.exit(f"{workload.stem} failed under {contender.name}")
                    earlier.append(sample)
                progress.update()
    return samples


def ratio(runs: list[Sample], stock: list[Sample], measure: str) -> float:
    if measure == "seconds":  # A hopeless allocator has fewer runs.
        return statistics.median(
            s[measure] / run[measure] for s, run in zip(stock, runs, strict=False)
        )
    ours, theirs = (statistics.median(run[measure] for run in side) for side in (runs, stock))
    return ours / theirs


def ratios_to_stock(samples: dict[str, dict[str, list[Sample]]], measure: str) -> Ratios:
    ratios = {
        workload: {
            name: ratio(runs[name], runs[STOCK.name], measure)
            for name in runs
            if name != STOCK.name
        }
        for workload, runs in samples.items()
    }
    rows = list(ratios.values())
    worst = min if measure == "seconds" else max
    ratios["geometric mean"] = {
        name: statistics.geometric_mean(row[name] for row in rows) for name in rows[0]
    }
    ratios["worst"] = {name: worst(row[name] for row in rows) for name in rows[0]}
    return ratios


def draw(tables: dict[str, Ratios], path: Path) -> None:
    from matplotlib.figure import Figure

    workloads = [name for name in tables["seconds"] if name != "worst"]
    figure = Figure(figsize=(13, 1.5 + 0.3 * len(workloads)), layout="constrained")
    panels = figure.subplots(1, len(tables), sharey=True)
    for axes, (measure, ratios) in zip(panels, tables.items(), strict=True):
        lowest, highest = DRAWN_RANGES[measure]
        for name in ratios["worst"]:
            style = {"color": "black", "marker": "D"} if name == MEMPOOL.name else {"alpha": 0.6}
            values = [min(max(ratios[row][name], lowest), highest) for row in workloads]
            axes.scatter(values, workloads, label=name, **style)
        better = "higher" if measure == "seconds" else "lower"
        axes.set_title(f"{MEASURES[measure]} against stock NumPy ({better} is better)", size=10)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.3g}")
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.grid(axis="y", alpha=0.3)
    panels[0].invert_yaxis()
    figure.suptitle("Points beyond a panel's range are drawn at its edge", size=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", type=Path, help="files or folders of workloads")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true", help="only stock NumPy and mempool")
    parser.add_argument("--without", nargs="*", default=[], metavar="PEER")
    parser.add_argument(
        "--pause",
        type=float,
        default=0,
        help="seconds idle before each run, in which a virtual machine may lose its free memory",
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="for race.json and race.png")
    options = parser.parse_args()
    workloads = [
        file.resolve()
        for path in options.programs or [WORKLOADS]
        for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])
    ]
    if options.rounds < 1 or options.pause < 0:
        parser.error("--rounds must be at least 1, and --pause at least 0")
    contenders = [STOCK, *([] if options.no_peers else peers()), MEMPOOL]
    contenders = [each for each in contenders if each.name not in options.without]
    samples = race(workloads, contenders, options.rounds, options.pause)
    if not samples:
        parser.error("no workload ran")

    tables = {measure: ratios_to_stock(samples, measure) for measure in MEASURES}
    for measure, ratios in tables.items():
        rows = [[row, *(f"{value:.2f}" for value in ratios[row].values())] for row in ratios]
        print_table([MEASURES[measure], *ratios["worst"]], rows)
    options.out.mkdir(parents=True, exist_ok=True)
    record = {"machine": describe_machine(), "ratios": tables, "samples": samples}
    (options.out / "race.json").write_text(json.dumps(record, indent=1))
    draw(tables, options.out / "race.png")
    print(f"Wrote race.json and race.png in {options.out}")

    # PyTorch sums in an order that depends on alignment, so its last digits differ.
    wrong = {
        f"{workload} under {name}"
        for workload, runs in samples.items()
        for name in runs
        for run in runs[name]
        if not math.isclose(run["checksum"], runs[STOCK.name][0]["checksum"], rel_tol=1e-5)
    }
    print(f"Checksums differ: {', '.join(sorted(wrong))}" if wrong else "All checksums agree.")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
