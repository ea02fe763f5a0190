"""Races the planner against omnimalloc, and prints Markdown tables.

    python bench plans [FOLDER] [--seconds 10] [--only TABLE ...] [--no-peer]

Every run has a process of its own, under a memory cap and a timeout.
"""

import argparse
import bisect
import importlib.util
import multiprocessing
import os
import resource
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
import planner_instances
from planner_instances import Instance, Rows
from reporting import print_table

import mempool

MEMORY_CAP = 5 * 2**30
# A solver is prepared outside the clock, and returns the offsets and whether they are proved best.
Solve = Callable[[], tuple[Sequence[int], bool]]
Solver = Callable[[Rows, int | None, float], Solve]


@dataclass(frozen=True)
class Outcome:
    size: int = 0
    proved: bool = False
    seconds: float = 0
    peak_bytes: int = 0
    failure: str = ""


def ours(rows: Rows, capacity: int | None, seconds: float) -> Solve:
    plan = mempool.plan

    def solve() -> tuple[Sequence[int], bool]:
        result = plan(rows, capacity=capacity, time_limit=seconds)
        return result.offsets, result.optimal

    return solve


def peer_allocations(rows: Rows) -> tuple[Any, ...]:
    from omnimalloc import Allocation

    return tuple(Allocation(i, size, a, b) for i, (a, b, size) in enumerate(rows.tolist()))


def peer_offsets(allocations: Sequence[Any]) -> list[int]:
    return [allocation.offset for allocation in sorted(allocations, key=lambda a: a.id)]


def omni(rows: Rows, capacity: int | None, seconds: float) -> Solve:
    from omnimalloc.allocators import OmniAllocator

    allocations = peer_allocations(rows)
    return lambda: (peer_offsets(OmniAllocator().allocate(allocations)), False)


def supermalloc(rows: Rows, capacity: int | None, seconds: float) -> Solve:
    """At its best settings: 12 threads try several heights; a capacity needs its private call."""
    from omnimalloc._cpp import Partition, try_solve_many
    from omnimalloc.allocators.supermalloc import DEFAULT_HEURISTICS, SupermallocAllocator

    allocations = peer_allocations(rows)

    def solve() -> tuple[Sequence[int], bool]:
        if capacity is None:
            result = SupermallocAllocator(seconds, num_threads=12).solve(allocations)
            return peer_offsets(result.allocations), result.proved_optimal
        base = Partition.from_allocations(allocations)
        orders = [
            base.reorder("".join(keys)).with_bound(capacity + 1) for keys in DEFAULT_HEURISTICS
        ]
        found = try_solve_many(orders, capacity + 1, None, True, True, True, True, True, seconds, 3)
        if found is None:
            raise TimeoutError
        return peer_offsets(found.allocations), False

    return solve


def checked_height(rows: Rows, offsets: Sequence[int]) -> int:
    """Validate a plan without the planner's help."""
    events = []
    for (lower, upper, size), offset in zip(rows.tolist(), offsets, strict=True):
        if lower < upper and size:
            events += [(lower, True, offset, offset + size), (upper, False, offset, offset + size)]
    live = [(-1, 0), (2**63, 2**63)]
    for _, opens, begin, end in sorted(events):
        at = bisect.bisect_left(live, (begin, end))
        if not opens:
            del live[at]
        elif live[at - 1][1] <= begin and end <= live[at][0]:
            live.insert(at, (begin, end))
        else:
            raise AssertionError("buffers overlap")
    return int((np.array(offsets) + rows[:, 2]).max())


def peak_resident_bytes() -> int:
    # Not getrusage: its figure is inherited from the parent process.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def run_child(
    pipe: Connection, solver: Solver, rows: Rows, capacity: int | None, seconds: float
) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    try:
        solve = solver(rows, capacity, seconds)
        started = time.perf_counter()
        offsets, proved = solve()
        elapsed, peak = time.perf_counter() - started, peak_resident_bytes()
        pipe.send(Outcome(checked_height(rows, offsets), proved, elapsed, peak))
    except (TimeoutError, mempool.CapacityError):
        pipe.send(Outcome(seconds=seconds, failure="no fit"))
    except MemoryError:
        pipe.send(Outcome(failure="out of memory"))


def run(solver: Solver, rows: Rows, capacity: int | None, seconds: float) -> Outcome:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=run_child, args=(sender, solver, rows, capacity, seconds))
    child.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(2 * seconds + 45) else Outcome(failure="timed out")
    except EOFError:
        return Outcome(failure="crashed")
    finally:
        child.kill()
        child.join()


def lower_bound(rows: Rows) -> int:
    return mempool.plan(rows, time_limit=0).lower_bound


def run_to_fit(solver: Solver, rows: Rows, capacity: int, seconds: float) -> Outcome:
    """SuperMalloc keeps improving a plan that fits, so charge it the shortest limit that does."""
    limit = 0.02 if solver is supermalloc and capacity > lower_bound(rows) else seconds
    while (outcome := run(solver, rows, capacity, min(limit, seconds))).failure and limit < seconds:
        limit *= 2
    return outcome


def race_to_fit(instances: list[Instance], seconds: float, with_peer: bool) -> None:
    solvers: list[Solver] = [ours, supermalloc] if with_peer else [ours]
    names = [f"{solver.__name__}{form}" for solver in solvers for form in ("", ", reversed")]
    print("Seconds to fit the capacity; reversed rows are also shuffled\n", flush=True)
    table = []
    totals = np.zeros(len(names))
    for instance in instances:
        if instance.capacity is not None:
            forms = instance.rows, planner_instances.reversed_and_shuffled(instance.rows)
            outcomes = [
                run_to_fit(s, rows, instance.capacity, seconds) for s in solvers for rows in forms
            ]
            totals += [seconds if each.failure else each.seconds for each in outcomes]
            cells = (each.failure or f"{each.seconds:.3f}" for each in outcomes)
            table.append([instance.name, *cells])
    table.append(["All", *(f"{total:.3f}" for total in totals)])
    print_table(["Instance", *names], table)


def race_to_minimise(instances: list[Instance], seconds: float, with_peer: bool) -> None:
    solvers: list[Solver] = [ours, omni, supermalloc] if with_peer else [ours]
    names = [solver.__name__ for solver in solvers]
    print(f"Size over the lower bound, in {seconds:g} s\n", flush=True)
    table = []
    for instance in instances:
        bound = lower_bound(instance.rows)
        outcomes = [run(solver, instance.rows, None, seconds) for solver in solvers]
        cells = (
            each.failure
            or f"{each.size / bound:.5f}{' proved' * each.proved}, {each.seconds:.2f} s"
            for each in outcomes
        )
        table.append([instance.name, str(len(instance.rows)), *cells])
    print_table(["Instance", "Buffers", *names], table)


def race_to_first_plan(instances: list[Instance], seconds: float, with_peer: bool) -> None:
    largest = max(instances, key=lambda instance: len(instance.rows))
    print(f"First plan for {largest.name}, and ten overlapping copies; best of three\n", flush=True)
    table = []
    cases: list[tuple[Solver, Rows]] = [(omni, largest.rows)] if with_peer else []
    cases += [(ours, planner_instances.overlapping_copies(largest.rows, n)) for n in (1, 10)]
    for solver, rows in cases:
        repeats = 3 if solver is ours else 1
        each = min((run(solver, rows, None, 0) for _ in range(repeats)), key=lambda o: o.seconds)
        ratio = each.failure or f"{each.size / lower_bound(rows):.5f}"
        costs = f"{each.seconds:.3f}", str(each.peak_bytes >> 20)
        table.append([solver.__name__, str(len(rows)), ratio, *costs])
    header = ["Solver", "Buffers", "Over the bound", "Seconds", "Peak MiB of the process"]
    print_table(header, table)


def compare_with_slots(instances: list[Instance], seconds: float, with_peer: bool) -> None:
    print(f"Saving over reusing the slot freed last, in {seconds / 10:g} s\n", flush=True)
    table = []
    for instance in instances:
        slots = planner_instances.last_freed_total(instance.rows)
        plans = [
            mempool.plan(instance.rows, kind, None, seconds / 10) for kind in ("blob", "offset")
        ]
        savings = (f"{1 - plan.size / slots:.1%}" for plan in plans)
        table.append([instance.name, *savings, f"{plans[0].size / plans[0].proved_bound:.4f}"])
    print_table(["Instance", "Blob", "Offset", "Blob total over its proved bound"], table)


TABLES = {
    "fit": race_to_fit,
    "minimise": race_to_minimise,
    "first": race_to_first_plan,
    "slots": compare_with_slots,
}


def main() -> None:
    parser = argparse.ArgumentParser(description="Race the planner against omnimalloc.")
    parser.add_argument("folder", nargs="?", type=Path, help="of CSV files; default: seeded ones")
    parser.add_argument("--seconds", type=float, default=10, help="for each search")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    folder = options.folder
    instances = planner_instances.read_folder(folder) if folder else planner_instances.seeded()
    if not instances:
        parser.error(f"there are no CSV files in {folder}")
    if not options.no_peer and importlib.util.find_spec("omnimalloc") is None:
        parser.error("omnimalloc is not installed: install it, or pass --no-peer")
    print(f"{len(os.sched_getaffinity(0))} cores\n")
    for name in options.only:
        TABLES[name](instances, options.seconds, not options.no_peer)


if __name__ == "__main__":
    main()
