"""The allocators that can be raced here, and the variables that select each."""

import ctypes.util
import os
import platform
import sys
from glob import escape, glob
from typing import NamedTuple

from mempool._cli.environment import Environment, pool_variables, users_preloads

STOCK, MEMPOOL, TUNED_GLIBC = "stock", "mempool", "glibc-tuned"
# Blocks of up to 32 MiB come from the heap, which keeps up to 1 GiB free.
GLIBC_TUNING = "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824"
LIBRARIES = {
    "jemalloc": ("jemalloc",),
    "tcmalloc": ("tcmalloc_minimal", "tcmalloc"),
    "mimalloc": ("mimalloc",),
}


class Contender(NamedTuple):
    name: str
    variables: Environment  # that a user would set
    is_pooled: bool

    def environment(self, stock: Environment, options: dict[str, str]) -> Environment:
        given = stock | self.variables
        return given | pool_variables(options, given) if self.is_pooled else given


def contenders(peers: dict[str, Environment]) -> list[Contender]:
    found = [Contender(STOCK, {}, False), Contender(MEMPOOL, {}, True)]
    for name, variables in peers.items():
        found.append(Contender(name, variables, False))
        found.append(Contender(f"{MEMPOOL}+{name}", variables, True))
    return found


def installed_peers(stock: Environment) -> dict[str, Environment]:
    """An allocator that the user already preloads is part of stock, and each peer replaces it."""
    if sys.platform != "linux":
        raise ValueError("--peers needs Linux")
    preloads = users_preloads(stock)
    others = [
        entry
        for entry in preloads
        if not any(name in os.path.basename(entry) for name in LIBRARIES)
    ]
    peers = {}
    for name, libraries in LIBRARIES.items():
        library = next(filter(None, map(_find, libraries)), None)
        if library:
            peers[name] = {"LD_PRELOAD": ":".join([library, *others])}
    if platform.libc_ver()[0] == "glibc":
        tunables = ":".join(filter(None, [stock.get("GLIBC_TUNABLES"), GLIBC_TUNING]))
        peers[TUNED_GLIBC] = {"GLIBC_TUNABLES": tunables}
        if others != preloads:
            peers[TUNED_GLIBC]["LD_PRELOAD"] = ":".join(others)
    return peers


def _find(library: str) -> str | None:
    """Conda's copy is in a folder that the loader does not search."""
    in_prefix = sorted(glob(f"{escape(sys.prefix)}/lib/lib{library}.so.[0-9]*"))
    listable = (path for path in in_prefix if not {" ", ":"} & set(path))
    return next(listable, None) or ctypes.util.find_library(library)
