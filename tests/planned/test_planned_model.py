"""Seeded random programs, checked against a model: each live array holds what was written to it.

A program has a few habits, which are worth planning, and now and then breaks them.
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pytest

import mempool

VARIABLES = 6


@dataclass
class Tracked:
    array: np.ndarray
    model: bytes

    def verify(self):
        assert self.array.tobytes() == self.model


class Abandoned(Exception):
    pass


def write_pattern(array, rng):
    model = (rng.randbytes(61) * (array.size // 61 + 1))[: array.size]
    memoryview(array)[:] = model
    return Tracked(array, model)


def random_habit(rng):
    actions = rng.choices(["empty", "zeros", "resize", "drop", "keep"], [20, 6, 1, 8, 1], k=30)
    return [(action, rng.randrange(VARIABLES), int(2 ** rng.uniform(0, 15))) for action in actions]


def varied(habit, rng):
    habit, at = list(habit), rng.randrange(len(habit))
    action, variable, size = habit[at]
    habit[at : at + 1] = rng.choice(
        [
            [],
            [(action, variable, size)] * 2,
            [(action, variable, size + 1)],
            [(action, variable, size * 3 // 4)],
            [(action, (variable + 1) % VARIABLES, size)],
            *(
                [(other, variable, size), habit[at]]
                for other in ("keep", "resize", "raise", "call")
            ),
        ]
    )
    return habit


class Program:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.habits = [random_habit(rng) for _ in range(6)]
        self.step = mempool.planned(self.body, time_limit=0)

    def body(self, actions, rng, kept):
        live = {}
        for action, variable, size in actions:
            old = live.pop(variable, None)
            if action == "keep" and old:
                kept.append(old)
            elif action == "resize" and old:
                old.array.resize(size, refcheck=False)
                live[variable] = Tracked(old.array, old.model[:size].ljust(size, b"\0"))
            elif action in ("empty", "zeros"):
                array = getattr(np, action)(size, np.uint8)
                assert action == "empty" or array.tobytes() == bytes(size)
                live[variable] = write_pattern(array, rng)
                del array
            elif action == "call":
                kept.extend(self.step(self.habits[0], rng, kept))
            elif action == "raise":
                raise Abandoned(*live.values())
            for each in filter(None, [old and action != "resize" and old, *live.values()]):
                each.verify()
            old = each = None
        assert_apart(live.values())
        return list(live.values())[:1]

    def run(self, seed, calls, kept):
        rng = random.Random(seed)
        habit = self.habits[0]
        for _ in range(calls):
            if rng.random() < 0.05:
                habit = rng.choice(self.habits)
            try:
                kept.extend(
                    self.step(varied(habit, rng) if rng.random() < 0.3 else habit, rng, kept)
                )
            except Abandoned as error:
                kept.extend(error.args)
            for each in list(kept):
                each.verify()
            with suppress(IndexError):  # Another thread may have got there first.
                while len(kept) > 8:
                    kept.pop(rng.randrange(8))


def assert_apart(tracked):
    ranges = sorted((each.array.ctypes.data, each.array.nbytes) for each in tracked)
    assert all(start % 64 == 0 for start, _ in ranges)
    assert all(start + size <= after for (start, size), (after, _) in pairwise(ranges))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_keep_their_data(seed):
    program, kept = Program(seed), []
    with mempool.Pool() as pool:
        program.run(seed, 200, kept)
    assert_apart(kept)
    assert program.step.hits > 1000
    assert program.step.fallbacks > 100
    assert program.step.plans_made > 2
    kept.clear()
    pool.check()
    assert pool.stats().current_usage == 0


def test_threads_that_free_each_others_arrays_keep_their_data():
    program, kept, pool = Program(0), [], mempool.Pool()

    def run(seed):
        with pool:
            program.run(seed, 300, kept)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(run, range(4)))
    finally:
        sys.setswitchinterval(interval)
    assert program.step.hits > 0
    kept.clear()
    pool.check()
    assert pool.stats().current_usage == 0
