"""Builds the double's two libraries into build/, when their sources have changed."""

import hashlib
import os
import shlex
import subprocess
import sysconfig
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
HEADERS = [ROOT / "csrc/device/cuda_driver.h", *sorted(HERE.glob("driver/*.h"))]
COMPILER = [
    *shlex.split(os.environ.get("CC", "cc")),
    *["-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Wshadow", "-Werror"],
    *["-shared", "-fPIC", "-pthread", "-fvisibility=hidden", f"-I{ROOT / 'csrc'}"],
]


def build_library(name: str, sources: list[Path], options: list[str]) -> Path:
    """The folder is named after all the inputs, so a library in use is never out of date."""
    digest = hashlib.sha256(repr([COMPILER, options]).encode())
    for path in [*HEADERS, *sources]:
        digest.update(path.read_bytes())
    library = ROOT / "build/cuda_double" / digest.hexdigest()[:16] / name
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_name(f"partial-{os.getpid()}")  # Others may be building it too.
        subprocess.run([*COMPILER, *sources, *options, "-o", partial], check=True)
        partial.replace(library)
    return library


def build_driver() -> Path:
    sources = sorted(HERE.glob("driver/*.c"))
    return build_library("libcuda.so.1", sources, ["-Wl,-soname,libcuda.so.1", "-ldl"])


def build_cupy_runtime(driver: Path) -> Path:
    options = ["-Wno-unused-parameter", "-isystem", sysconfig.get_path("include"), str(driver)]
    return build_library("cupy_runtime.so", [HERE / "cupy_runtime.c"], options)
