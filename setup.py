"""Builds the extensions. Everything else is declared in pyproject.toml."""

from glob import glob

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup

# Each private extension, and the folders whose C files it links.
C_FOLDERS = {
    "_core": [
        *(f"csrc/{part}" for part in ("os", "core", "host", "device", "replay", "trace")),
        "mempool/_bindings",
    ],
    "_planner": ["csrc/plan"],
    "_nonzeros": ["csrc/sparsity"],
}


def files(folders: list[str], pattern: str) -> list[str]:
    return sorted(path for folder in folders for path in glob(f"{folder}/{pattern}"))


extensions = [
    Extension(
        f"mempool.{name}",
        sources=[f"mempool/{name}.pyx", *files(folders, "*.c")],
        depends=files(folders, "*.h") + files(folders, "*.pxi"),
        include_dirs=["csrc", "mempool/_bindings", numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION")],
        extra_compile_args=["-std=gnu11", "-O3", "-fvisibility=hidden", "-pthread"],
        extra_link_args=["-pthread"],
        libraries=["dl"],
    )
    for name, folders in C_FOLDERS.items()
]

setup(
    ext_modules=cythonize(
        extensions,
        build_dir="build/cython",
        compiler_directives={"language_level": 3, "freethreading_compatible": True},
    )
)
