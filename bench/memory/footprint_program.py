"""Generates programs on which a pool could hold more memory than stock, and runs one.

A program is a few phases. Each makes blocks of some range of sizes, writes some share of each, and
keeps them for some time, on some number of threads, perhaps between dense temporaries.
"""

import collections
import ctypes
import itertools
import random
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

KIB, MIB = 1 << 10, 1 << 20
MOST_BLOCKS = 40_000
Block = NDArray[np.uint8]

libc = ctypes.CDLL(None)
libc.malloc.restype = libc.calloc.restype = ctypes.c_void_p
libc.malloc.argtypes, libc.calloc.argtypes = [ctypes.c_size_t], [ctypes.c_size_t] * 2
libc.free.argtypes = [ctypes.c_void_p]


class Native:
    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {"data": (address, False), "shape": (size,), "typestr": "|u1"}

    def __del__(self, free: Callable[[int], None] = libc.free) -> None:
        free(self.__array_interface__["data"][0])


def grown(size: int) -> Block:
    block = np.empty(size // 8, np.uint8)
    for eighths in range(2, 9):
        block.resize(size * eighths // 8, refcheck=False)
    return block


MAKERS: dict[str, Callable[[int], Block]] = {
    "empty": lambda size: np.empty(size, np.uint8),
    "zeros": lambda size: np.zeros(size, np.uint8),
    "malloc": lambda size: np.asarray(Native(libc.malloc(size), size)),
    "calloc": lambda size: np.asarray(Native(libc.calloc(size, 1), size)),
    "resize": grown,
}


@dataclass(frozen=True)
class Phase:
    maker: str
    size: int
    spread: float  # sizes reach from `size` down to `size / spread`
    count: int
    share: float  # of each block's pages that are written
    where: str
    lifetime: str
    threads: int
    temporary: int  # the size of a dense array made and dropped before each block, or 0


def phases(seed: int) -> list[Phase]:
    choose = random.Random(seed)

    def phase() -> Phase:
        size = int(2 ** choose.uniform(9, 27))
        count = max(3, min(MOST_BLOCKS, choose.choice([100, 300, 600]) * MIB // size))
        return Phase(
            maker=choose.choice([*MAKERS, "empty", "zeros"]),
            size=size,
            spread=choose.choice([1, 1, 1.3, 8]),
            count=count,
            share=choose.choice([1, 1, 1, 0.6, 0.2, 0.02, 0]),
            where=choose.choice(["head", "head", "tail", "scattered"]),
            lifetime=choose.choice(["brief", "ring", "pile", "pile", "survivors", "kept", "kept"]),
            threads=choose.choice([1, 1, 1, 4, 24]),
            temporary=choose.choice([0, 0, size, size // 3]),
        )

    return [phase() for _ in range(choose.randint(2, 4))]


def blocks(phase: Phase, count: int, choose: random.Random) -> Iterator[Block]:
    for _ in range(count):
        if phase.temporary:
            np.ones(phase.temporary, np.uint8)
        block = MAKERS[phase.maker](int(phase.size / phase.spread ** choose.random()))
        written = int(len(block) * phase.share)
        if phase.where == "scattered" and 0 < phase.share < 0.5:
            block[:: int(4 * KIB / phase.share)] = 1
        elif phase.where == "tail":
            block[len(block) - written :] = 1
        else:
            block[:written] = 1
        yield block


def live_through(phase: Phase, thread: int) -> list[Block]:
    made = blocks(phase, -(-phase.count // phase.threads), random.Random(thread))
    if phase.lifetime in ("brief", "ring"):
        collections.deque(made, maxlen=0 if phase.lifetime == "brief" else 6)
        return []
    pile = list(made)
    return {"pile": [], "survivors": pile[::15], "kept": pile}[phase.lifetime]


def run(seed: int) -> object:
    """Return what the program still holds. Threads take turns, so that its peak is repeatable."""
    held: list[object] = []
    for phase in phases(seed):
        workers = [ThreadPoolExecutor(1) for _ in range(phase.threads - 1)]
        held += [workers, live_through(phase, 0)]
        for thread, worker in zip(itertools.count(1), workers):
            held.append(worker.submit(live_through, phase, thread).result())
    return held
