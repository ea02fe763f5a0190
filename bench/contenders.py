"""The allocators that the benchmarks compare, and how to start Python under each."""

import ctypes.util
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
WORKLOADS = HERE / "workloads"
GLIBC_TUNING = "glibc.malloc.mmap_threshold=33554432:glibc.malloc.trim_threshold=1073741824"
JEMALLOC_TUNING = "background_thread:true,thp:always,oversize_threshold:0"
# Each peer's library, the Debian package that has it, and the settings that its guide suggests.
PRELOADED = {
    "mimalloc": ("mimalloc", "libmimalloc2.0", {}),
    "jemalloc": ("jemalloc", "libjemalloc2", {"MALLOC_CONF": JEMALLOC_TUNING}),
    "tcmalloc": ("tcmalloc_minimal", "libtcmalloc-minimal4", {}),
}
ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Contender:
    name: str
    variables: dict[str, str] = field(default_factory=dict)
    launcher: tuple[str, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        return {**os.environ, **ONE_THREAD, **self.variables}

    def start(self, *arguments: str | Path) -> subprocess.Popen[str]:
        command = [sys.executable, *self.launcher, *arguments]
        # Away from the checkout, whose mempool/ would hide an installed copy.
        return subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self.environment,
            cwd=HERE,
        )


STOCK = Contender("stock")
MEMPOOL = Contender("mempool", launcher=("-m", "mempool", "run"))


def peers() -> list[Contender]:
    """Return the peers that this machine has, and say which it lacks."""
    found = [
        Contender("glibc-tuned", {"GLIBC_TUNABLES": GLIBC_TUNING}),
        Contender("glibc-huge", {"GLIBC_TUNABLES": GLIBC_TUNING + ":glibc.malloc.hugetlb=1"}),
    ]
    for name, (library, package, settings) in PRELOADED.items():
        path = ctypes.util.find_library(library)
        if path:
            found.append(Contender(name, {"LD_PRELOAD": path, **settings}))
        else:
            print(f"{name} is missing: `apt-get install {package}` adds it", file=sys.stderr)
    return found


def lean_jemalloc() -> Contender:
    """Return jemalloc as services set it, to give memory back when idle."""
    path = ctypes.util.find_library("jemalloc")
    if not path:
        sys.exit("jemalloc is missing: `apt-get install libjemalloc2` adds it")
    return Contender("jemalloc", {"LD_PRELOAD": path, "MALLOC_CONF": "background_thread:true"})
