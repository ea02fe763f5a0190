"""Times one allocation and its free, in C and through NumPy, and draws the result.

Each figure is the best of several rounds in which the allocators take turns. With two threads it
is the time for each allocation of either, so perfect scaling halves it. micro.c has the patterns.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from contenders import MEMPOOL, STOCK, Contender, peers
from machine import describe_machine
from reporting import RESULTS, print_table
from tqdm import tqdm

import mempool
from mempool._sizes import format_size

HERE = Path(__file__).resolve().parent
PACKAGE = Path(mempool.__file__).parent
SERVED = Contender("malloc under run", {"LD_PRELOAD": str(PACKAGE / "libmempool_preload.so")})
KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, 128, 4 * KIB, 32 * KIB, 256 * KIB, MIB, 4 * MIB, 16 * MIB, 64 * MIB]
# By title: micro.c's pattern, the number of threads, and the sizes.
PATTERNS = {
    "Unwritten": ("pair", 1, SIZES),
    "Unwritten, two threads": ("pair", 2, SIZES),
    "Every page touched": ("touched", 1, SIZES[3:-1]),
    "Mixed sizes and lifetimes, up to": ("mixed", 1, [4 * KIB, 32 * KIB, MIB]),
    "Producer and consumer": ("handed-over", 2, [128, 4 * KIB, 256 * KIB]),
    "Short-lived threads": ("short-threads", 1, [128, 4 * KIB, 256 * KIB]),
}

Table = dict[int, dict[str, float]]  # nanoseconds, by size and then by allocator


def build_harness() -> Path:
    RESULTS.mkdir(exist_ok=True)
    harness = RESULTS / "micro"
    sources = [HERE / "micro.c", PACKAGE / "libmempool.so", f"-Wl,-rpath,{PACKAGE}"]
    flags = ["-std=gnu11", "-O3", "-pthread", f"-I{HERE.parents[1] / 'csrc'}"]
    subprocess.run(["cc", *flags, *sources, "-o", harness, "-ldl", "-lm"], check=True)
    return harness


def in_c(
    harness: Path, contenders: list[Contender], case: list[object], rounds: int
) -> dict[str, float]:
    times: dict[str, list[float]] = {each.name: [] for each in contenders}
    for each in contenders * rounds:
        route = {MEMPOOL.name: "pool", SERVED.name: "served"}.get(each.name, "malloc")
        command = [str(harness), route, *map(str, case)]
        times[each.name].append(float(subprocess.check_output(command, env=each.environment)))
    return {name: min(figures) for name, figures in times.items()}


def through_numpy(maker: str, size: int, rounds: int) -> dict[str, float]:
    """The processes alternate batch by batch, so that each meets the machine's quiet moments."""
    times: dict[str, list[float]] = {STOCK.name: [], MEMPOOL.name: []}
    for _ in range(rounds):
        processes = {
            each.name: each.start(HERE / "micro_numpy.py", maker, str(size))
            for each in (STOCK, MEMPOOL)
        }
        for name, process in [*processes.items()] * 20:
            assert process.stdin is not None and process.stdout is not None
            print(file=process.stdin, flush=True)
            times[name].append(float(process.stdout.readline()))
        for process in processes.values():
            process.communicate()
    return {name: min(figures) for name, figures in times.items()}


def label(size: int) -> str:
    return format_size(size).replace(".00", "")


def best_peer(times: dict[str, float]) -> float:
    return min(time for name, time in times.items() if name not in (MEMPOOL.name, SERVED.name))


def show(title: str, table: Table) -> None:
    rows = []
    for size, times in table.items():
        cells = [f"{time:,.1f}" for time in times.values()]
        rows.append([label(size), *cells, f"{times[MEMPOOL.name] / best_peer(times):.2f}"])
    print_table([f"{title}, ns", *times, "mempool / best"], rows)


def summarise(tables: dict[str, Table]) -> None:
    def cell(times: dict[str, float] | None) -> str:
        return f"{times[MEMPOOL.name]:,.0f} / {best_peer(times):,.0f}" if times else ""

    rows = [[title, *(cell(table.get(size)) for size in SIZES)] for title, table in tables.items()]
    print_table(["mempool / best peer, ns", *map(label, SIZES)], rows)


def draw(tables: dict[str, Table], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 6), layout="constrained")
    panels = figure.subplots(2, 4).flat
    for axes, (title, table) in zip(panels, tables.items(), strict=True):
        for name in next(iter(table.values())):
            style = {"color": "black", "linewidth": 2} if name == MEMPOOL.name else {"alpha": 0.7}
            axes.loglog([*table], [row[name] for row in table.values()], ".-", label=name, **style)
        ticks = [*table][:: 1 + len(table) // 6]
        axes.set_xticks(ticks, map(label, ticks), size=8)
        axes.set_xticks([], minor=True)
        axes.set_title(title, size=10)
    figure.supylabel("nanoseconds for an allocation and its free", size=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--brief", action="store_true", help="print only a summary")
    options = parser.parse_args()
    rounds = options.rounds
    harness = build_harness()
    others = [each for each in peers() if "LD_PRELOAD" in each.variables]
    contenders = [STOCK, *others, SERVED, MEMPOOL]
    tables: dict[str, Table] = {}
    for title, (pattern, threads, sizes) in PATTERNS.items():
        tables[title] = {
            size: in_c(harness, contenders, [pattern, threads, size], rounds)
            for size in tqdm(sizes, desc=title, leave=False, disable=None)
        }
    for maker in ("empty", "zeros"):
        tables[f"np.{maker}"] = {size: through_numpy(maker, size, rounds) for size in SIZES}

    if options.brief:
        summarise(tables)
    else:
        for title, table in tables.items():
            show(title, table)
    record = {"machine": describe_machine(), **tables}
    (RESULTS / "micro.json").write_text(json.dumps(record, indent=1))
    draw(tables, RESULTS / "micro.png")
    print(f"Wrote micro.json and micro.png in {RESULTS}", file=sys.stderr)


if __name__ == "__main__":
    main()
