"""Races mempool over another preloaded allocator against that allocator alone."""

import argparse
import statistics
from dataclasses import replace

from contenders import MEMPOOL, Contender, peers
from race import find_workloads, race, ratio
from reporting import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=["arrays", "malloc"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--also", nargs="*", default=[], metavar="LIBRARY", help="to preload")
    options = parser.parse_args()
    beneath = [each for each in peers() if "LD_PRELOAD" in each.variables]
    beneath += [Contender(path.split("/")[-1], {"LD_PRELOAD": path}) for path in options.also]
    pairs = [
        (alone, replace(MEMPOOL, name=f"over {alone.name}", variables=alone.variables))
        for alone in beneath
    ]
    contenders = [each for pair in pairs for each in pair]
    samples = race(find_workloads(options.programs), contenders, options.rounds)
    rows = []
    for alone, pooled in pairs:
        speeds, peaks = (
            {
                name: ratio(runs[pooled.name], runs[alone.name], measure)
                for name, runs in samples.items()
            }
            for measure in ("seconds", "peak_rss")
        )
        worst = min(speeds, key=speeds.__getitem__)
        speed, peak = (statistics.geometric_mean(each.values()) for each in (speeds, peaks))
        rows.append([alone.name, f"{speed:.2f}", f"{speeds[worst]:.2f} `{worst}`", f"{peak:.2f}"])
    print_table(["mempool over", "Speed-up", "Worst", "Peak memory"], rows)


if __name__ == "__main__":
    main()
