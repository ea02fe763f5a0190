"""Slow, obvious answers to compare the planner with, and small instances to ask about."""

import itertools
import math
import random
from collections.abc import Sequence

from mempool import Lifetime, Plan


def cells(lifetime: Lifetime) -> set[tuple[int, int]]:
    """Every (time, byte) that the buffer needs."""
    needed: set[tuple[int, int]] = set()
    for time in range(lifetime.lower, lifetime.upper):
        window = range(int(lifetime.size))
        for lower, upper, *kept in lifetime.gaps:
            if lower <= time < upper:
                window = range(*kept) if kept else range(0)
        needed.update((time, byte) for byte in window)
    return needed


def fits(lifetimes: Sequence[Lifetime], height: int) -> bool:
    """Try every offset of every buffer."""
    choices = []
    for lifetime in lifetimes:
        shape = sum(1 << time * height + byte for time, byte in cells(lifetime))
        offsets = range(0, height - int(lifetime.size) + 1, lifetime.alignment)
        choices.append([shape << at for at in offsets if lifetime.offset in (None, at)])
    choices.sort(key=len)

    def place(index: int, taken: int) -> bool:
        return index == len(choices) or any(
            place(index + 1, taken | shape) for shape in choices[index] if not taken & shape
        )

    return place(0, 0)


def peak(lifetimes: Sequence[Lifetime]) -> int:
    times = [time for lifetime in lifetimes for time, _ in cells(lifetime)]
    return max(map(times.count, set(times)), default=0)


def least_height(lifetimes: Sequence[Lifetime]) -> int:
    return next(h for h in itertools.count(peak(lifetimes)) if fits(lifetimes, h))


def least_blob_total(lifetimes: Sequence[Lifetime]) -> int:
    """Try every partition into blobs."""
    padding = math.lcm(*(lifetime.alignment for lifetime in lifetimes))
    sizes = [-(-int(lifetime.size) // padding) * padding for lifetime in lifetimes]
    times = [{time for time, _ in cells(lifetime)} for lifetime in lifetimes]

    def assign(index: int, blobs: list[tuple[int, set[int]]]) -> int:
        if index == len(lifetimes):
            return sum(size for size, _ in blobs)
        options = [[*blobs, (sizes[index], times[index])]]
        for k, (size, busy) in enumerate(blobs):
            if not busy & times[index]:
                joined = (max(size, sizes[index]), busy | times[index])
                options.append([*blobs[:k], joined, *blobs[k + 1 :]])
        return min(assign(index + 1, option) for option in options)

    return assign(0, [])


def assert_valid(lifetimes: Sequence[Lifetime], plan: Plan) -> None:
    taken: set[tuple[int, int]] = set()
    for lifetime, offset in zip(lifetimes, plan.offsets, strict=True):
        assert 0 <= offset <= plan.size - int(lifetime.size)
        assert offset % lifetime.alignment == 0
        assert lifetime.offset in (None, offset)
        mine = {(time, offset + byte) for time, byte in cells(lifetime)}
        assert not taken & mine
        taken |= mine


def random_lifetimes(rng: random.Random, count: int, features: str) -> list[Lifetime]:
    """`features` may name: alignment, fixed, gaps, windows. Fixed offsets never clash."""
    lifetimes: list[Lifetime] = []
    for index in range(count):
        lower = rng.randrange(7)
        upper, size = lower + rng.choice((0, 1, 2, 2, 3, 3, 4, 6)), rng.choice((0, *range(1, 6)))
        alignment = rng.choice((1, 2, 3, 4)) if "alignment" in features else 1
        gaps: list[tuple[int, int, int, int]] = []
        for time in range(lower, upper):
            if "gaps" in features and rng.random() < 0.35:
                window = (
                    sorted(rng.choices(range(size + 1), k=2)) if "windows" in features else (0, 0)
                )
                gaps.append((time, time + 1, window[0], window[1]))
        offset = (
            alignment * rng.randrange(4) if "fixed" in features and rng.random() < 0.3 else None
        )
        new = Lifetime(index, lower, upper, size, alignment=alignment, offset=offset, gaps=gaps)
        fixed = [other for other in (*lifetimes, new) if other.offset is not None]
        if fits(fixed, 20):
            lifetimes.append(new)
    return lifetimes


def hard_rows(seed: int, count: int = 400) -> list[tuple[int, int, int]]:
    """Evenly loaded, with odd sizes: the search neither reaches the bound nor ends."""
    rng = random.Random(seed)
    rows = []
    for _ in range(20):
        cuts = [0, *sorted(rng.sample(range(1, count), count // 20 - 1)), count]
        rows += [(a, b, rng.randrange(900_000, 1_100_000)) for a, b in itertools.pairwise(cuts)]
    return rows
