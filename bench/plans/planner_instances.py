"""Planner instances: rows of (lower, upper, size), read from files or made from a seed."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mempool._planning.csv_file import read_csv

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Instance:
    name: str
    rows: Rows
    capacity: int | None = None  # known to be enough


def read_folder(folder: Path) -> list[Instance]:
    """Read every CSV beneath the folder. A name such as `A.1048576.csv` gives a capacity."""
    instances = []
    for path in sorted(folder.rglob("*.csv")):
        table = read_csv(path).table
        rows = np.stack([table.lower, table.upper, table.size], axis=1)
        name, _, capacity = path.stem.rpartition(".")
        if name and capacity.isdecimal():
            instances.append(Instance(name, rows, int(capacity)))
        else:
            instances.append(Instance(path.stem, rows))
    return instances


def seeded() -> list[Instance]:
    rng = np.random.default_rng(0)
    return [
        *(Instance(f"tiled-{n}", tiled(rng, n, 1024), 1024) for n in (100, 200, 300, 400)),
        *(Instance(f"scattered-{n}", scattered(rng, n)) for n in (300, 3000)),
        *(Instance(f"training-{n}", training(rng, n)) for n in (200, 4000)),
    ]


def tiled(rng: np.random.Generator, count: int, height: int) -> Rows:
    """A full plan, built upwards on its lowest ledge, with a twentieth of the buffers left out."""
    width = count // 3
    floor = np.zeros(width, np.int64)
    rows = []
    while (level := int(floor.min())) < height:
        lower = upper = int(floor.argmin())
        longest = rng.geometric(1 / 7)
        while upper < min(width, lower + longest) and floor[upper] == level:
            upper += 1
        tops = [top for top in floor[max(lower - 1, 0) : upper + 1] if top > level]
        top = min(tops) if tops and rng.random() < 0.5 else level + rng.integers(8, height // 6)
        floor[lower:upper] = min(top, height)
        rows.append((lower, upper, floor[lower] - level))
    return rng.permutation(np.array(rows, np.int64))[: len(rows) * 19 // 20]


def scattered(rng: np.random.Generator, count: int) -> Rows:
    """Unrelated buffers, with lifetimes and sizes spread over several octaves."""
    lower = rng.integers(0, count, count)
    lengths, sizes = rng.lognormal(3.5, 0.9, count), rng.lognormal(10, 1, count)
    return np.stack([lower, lower + 1 + lengths, 1 + sizes], axis=1).astype(np.int64)


def training(rng: np.random.Generator, layers: int) -> Rows:
    """Activations kept for a backward pass, gradients kept for a later update, and scratch."""
    rows = []
    for layer in range(layers):
        forward, backward = 3 * layer, 3 * (2 * layers - layer)
        activation, gradient, scratch = 4096 * rng.choice([1, 3, 4, 12, 50], 3)
        rows += [
            (forward, backward + rng.integers(1, 9), activation),
            (backward, backward + rng.integers(2, 3 * layers), gradient),
            (forward, forward + rng.integers(1, 12), 4 * scratch),
            (backward, backward + rng.integers(1, 12), 6 * scratch),
        ]
    return np.array(rows, np.int64)


def reversed_and_shuffled(rows: Rows) -> Rows:
    end = rows[:, 1].max()
    mirrored = np.stack([end - rows[:, 1], end - rows[:, 0], rows[:, 2]], axis=1)
    return np.random.default_rng(0).permutation(mirrored)


def overlapping_copies(rows: Rows, copies: int) -> Rows:
    """Each copy starts halfway through the one before."""
    shift = (rows[:, 1].max() - rows[:, 0].min()) // 2
    return np.concatenate([rows + np.array([k * shift, k * shift, 0]) for k in range(copies)])


def last_freed_total(rows: Rows) -> int:
    """The bytes needed when each buffer takes the slot freed last."""
    events = [(row[edge], edge == 0, i) for i, row in enumerate(rows.tolist()) for edge in (0, 1)]
    sizes: list[int] = []
    idle: list[int] = []
    slot_of: dict[int, int] = {}
    for _, opens, i in sorted(events):
        if rows[i, 0] == rows[i, 1]:
            continue
        if not opens:
            idle.append(slot_of[i])
            continue
        if not idle:
            idle.append(len(sizes))
            sizes.append(0)
        slot = slot_of[i] = idle.pop()
        sizes[slot] = max(sizes[slot], int(rows[i, 2]))
    return sum(sizes)
