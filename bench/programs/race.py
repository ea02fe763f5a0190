"""Races stock NumPy, tuned glibc, mimalloc, jemalloc, tcmalloc and mempool on whole programs.

Every round runs each program once under each allocator, in a shuffled order. A machine's speed
drifts, and the best of several runs rewards luck, so a speed-up is the median over rounds of
stock's time in that round divided by the allocator's. Peak memory is a ratio of medians.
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

from contenders import MEMPOOL, STOCK, WORKLOADS, Contender, peers
from machine import describe_machine
from reporting import RESULTS, print_table
from tqdm import tqdm

MEASURES = {"seconds": "Speed-up", "peak_rss": "Peak memory"}
DRAWN_RANGES = {"seconds": (0.5, 4), "peak_rss": (0.5, 2)}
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


def find_workloads(names: list[str]) -> list[Path]:
    """Each name is a group in workloads/, or any folder or file."""
    paths = [WORKLOADS / name if (WORKLOADS / name).exists() else Path(name) for name in names]
    return [
        file.resolve()
        for path in paths
        for file in (sorted(path.glob("*.py")) if path.is_dir() else [path])
    ]


def race(
    workloads: list[Path], contenders: list[Contender], rounds: int, pause: float = 0
) -> dict[str, dict[str, list[Sample]]]:
    samples: dict[str, dict[str, list[Sample]]] = {}
    shuffle = random.Random(0)
    with tqdm(total=len(workloads) * rounds, unit="round", disable=None) as progress:
        for workload in workloads:
            progress.set_description(workload.stem)
            # This run also warms the file cache.
            warm_up = run_once(STOCK, workload)
            if warm_up is None:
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


def print_all(tables: dict[str, Ratios]) -> None:
    for measure, ratios in tables.items():
        rows = [[row, *(f"{value:.2f}" for value in ratios[row].values())] for row in ratios]
        print_table([MEASURES[measure], *ratios["worst"]], rows)


def print_means(tables: dict[str, Ratios]) -> None:
    columns = [
        tables[measure][row]
        for measure in ("seconds", "peak_rss")
        for row in ("geometric mean", "worst")
    ]
    rows = [[name, *(f"{column[name]:.2f}" for column in columns)] for name in columns[0]]
    print_table(["Against stock", "Speed-up", "Worst", "Peak memory", "Worst"], rows)


def draw(tables: dict[str, Ratios], path: Path) -> None:
    from matplotlib.figure import Figure

    workloads = [name for name in tables["seconds"] if name != "worst"]
    figure = Figure(figsize=(10, 1.2 + 0.17 * len(workloads)), layout="constrained")
    panels = figure.subplots(1, len(tables), sharey=True)
    for axes, (measure, ratios) in zip(panels, tables.items(), strict=True):
        lowest, highest = DRAWN_RANGES[measure]
        for name in ratios["worst"]:
            style = {"color": "black", "marker": "D"} if name == MEMPOOL.name else {"alpha": 0.6}
            values = [min(max(ratios[row][name], lowest), highest) for row in workloads]
            axes.scatter(values, workloads, label=name, **style)
        better = "higher" if measure == "seconds" else "lower"
        axes.set_title(f"{MEASURES[measure]} against stock ({better} is better)", size=10)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.3g}")
        axes.axvline(1, color="grey", linewidth=0.8)
        axes.grid(axis="y", alpha=0.3)
    panels[0].invert_yaxis()
    panels[0].tick_params(axis="y", labelsize=8)
    figure.suptitle("Points beyond a panel's range are drawn at its edge", size=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, dpi=90)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=["arrays"], help="groups, folders or files")
    parser.add_argument("--brief", action="store_true", help="print only the means")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peers", action="store_true", help="only stock NumPy and mempool")
    parser.add_argument("--without", nargs="*", default=[], metavar="PEER")
    parser.add_argument(
        "--pause",
        type=float,
        default=0,
        help="seconds idle before each run, in which a virtual machine may lose its free memory",
    )
    options = parser.parse_args()
    workloads = find_workloads(options.programs)
    if options.rounds < 1 or options.pause < 0:
        parser.error("--rounds must be at least 1, and --pause at least 0")
    contenders = [STOCK, *([] if options.no_peers else peers()), MEMPOOL]
    contenders = [each for each in contenders if each.name not in options.without]
    samples = race(workloads, contenders, options.rounds, options.pause)
    if not samples:
        parser.error("no workload ran")

    tables = {measure: ratios_to_stock(samples, measure) for measure in MEASURES}
    (print_means if options.brief else print_all)(tables)
    RESULTS.mkdir(exist_ok=True)
    stem = RESULTS / f"race-{Path(options.programs[0]).stem}"
    record = {"machine": describe_machine(), "ratios": tables, "samples": samples}
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1))
    draw(tables, stem.with_suffix(".png"))
    print(f"Wrote {stem}.json and .png", file=sys.stderr)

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
