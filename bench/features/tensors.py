"""The cost of a loan and its return, against stock np.empty, and the memory that plans save.

python bench features tensors [--rounds N] [--json]
"""

import argparse
import json
import random
import statistics
import timeit
from collections.abc import Iterable

import numpy as np
from reporting import print_table

import mempool

CALLS = 20_000
CROWD = 100_000
LOAN = "resources.return_tensor(resources.allocate_tensor((2, 3), 'float32'))"
# The cheapest way to ask NumPy for the same array, so the ratios are not flattered.
STOCK = "np.empty((2, 3), float32)"


def crowded(sizes: Iterable[int], idle: bool) -> mempool.ResourceManager:
    """A table of byte tensors. Their memory is never touched."""
    resources = mempool.ResourceManager(cache_limit="1TiB")
    tensors = resources.allocate_tensors(sizes, "uint8")
    if idle:
        resources.return_tensors(tensors)
    return resources


def time_loans(rounds: int) -> dict[str, dict[str, float]]:
    """Cases take turns in each round, and each ratio is the median over the rounds."""
    draw = random.Random(0)
    mixed = [draw.randrange(1, 4096) for _ in range(CROWD)]
    empty = mempool.ResourceManager()
    mixed_idle = crowded(mixed, idle=True)
    varied = "resources.return_tensor(resources.allocate_tensor(next(sizes), 'uint8'))"
    cases = {
        "np.empty": (STOCK, empty),
        "loan and return": (LOAN, empty),
        "borrow": ("with resources.borrow((2, 3), 'float32'): pass", empty),
        "100,000 occupied": (LOAN, crowded([24] * CROWD, idle=False)),
        "100,000 idle, one size": (LOAN, crowded([24] * CROWD, idle=True)),
        "100,000 idle, mixed sizes": (LOAN, mixed_idle),
        "100,000 idle, random requests": (varied, mixed_idle),
    }
    times: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(rounds):
        for name, (statement, resources) in cases.items():
            sizes = iter(draw.choices(mixed, k=CALLS))
            names = {"np": np, "float32": np.float32, "resources": resources, "sizes": sizes}
            times[name].append(timeit.timeit(statement, globals=names, number=CALLS) / CALLS)

    def ratio(name: str, base: str) -> float:
        return statistics.median(a / b for a, b in zip(times[name], times[base], strict=True))

    return {
        name: {
            "nanoseconds": statistics.median(times[name]) * 1e9,
            "times_np_empty": ratio(name, "np.empty"),
            "times_lone_loan": ratio(name, "loan and return"),
        }
        for name in cases
    }


def declare_group(manager: mempool.OnDemandManager, draw: random.Random) -> list[int]:
    """Declare 40 random lifetimes. Return the slots that reusing the one freed last would need."""
    group = mempool.MemoryGroup(manager)
    slots: list[int] = []
    free: list[int] = []
    live: list[tuple[mempool.ManagedTensor, int]] = []
    remaining = 40
    while remaining or live:
        if remaining and draw.random() < 1 - len(live) / 8:
            remaining -= 1
            tensor = group.manage(256 * int(2 ** draw.uniform(0, 10)), "uint8")
            if not free:
                free.append(len(slots))
                slots.append(0)
            slot = free.pop()
            slots[slot] = max(slots[slot], tensor.nbytes)
            live.append((tensor, slot))
        else:
            tensor, slot = live.pop(draw.randrange(len(live)))
            group.finish(tensor)
            free.append(slot)
    return sorted(slots, reverse=True)


def compare_plans(affinity: str) -> dict[str, float]:
    """Over 20 seeded managers of three groups each."""
    over_last_freed, over_bound = [], []
    for seed in range(20):
        manager, draw = mempool.OnDemandManager(affinity), random.Random(seed)
        groups = [declare_group(manager, draw) for _ in range(3)]
        if affinity == "offset":
            last_freed = max(map(sum, groups))
        else:
            ranks = range(max(map(len, groups)))
            last_freed = sum(max(s[rank] for s in groups if rank < len(s)) for rank in ranks)
        over_last_freed.append(manager.required_bytes / last_freed)
        over_bound.append(manager.required_bytes / manager.lower_bound)
    return {
        "mean_saving": 1 - statistics.mean(over_last_freed),
        "least_saving": 1 - max(over_last_freed),
        "mean_over_bound": statistics.mean(over_bound) - 1,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Time tensor loans, and size managers' plans.")
    parser.add_argument("--rounds", type=int, default=21, help="of timing, for each case")
    parser.add_argument("--json", action="store_true", help="print JSON instead of tables")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    loans = time_loans(options.rounds)
    plans = {affinity: compare_plans(affinity) for affinity in ("offset", "blob")}
    if options.json:
        print(json.dumps({"loans": loans, "plans": plans}, indent=2))
        return
    print_table(
        ["Loan", "ns", "x np.empty", "x lone loan"],
        [[name, *map(format, row.values(), (".0f", ".2f", ".2f"))] for name, row in loans.items()],
    )
    print("Against reusing the slot freed last\n")
    print_table(
        ["Affinity", "Mean saving", "Least saving", "Over the bound"],
        [[name, *(f"{share:.1%}" for share in row.values())] for name, row in plans.items()],
    )


if __name__ == "__main__":
    main()
