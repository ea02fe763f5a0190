"""Builds the C libraries and the Cython modules. Everything else is declared in pyproject.toml.

CFLAGS has the last word, so `CFLAGS="-O0 -g"` makes a build for the debugger. On Linux,
MEMPOOL_PORTABLE=1 builds the back end of other systems, which leaves malloc alone.
"""

import os
import shlex
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from glob import glob

if sys.platform in ("win32", "cygwin"):
    sys.exit("mempool does not run on Windows. It needs Linux, which may be WSL 2, or macOS.")

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

MACOS = sys.platform == "darwin"
PORTABLE = sys.platform != "linux" or os.environ.get("MEMPOOL_PORTABLE") == "1"
PRELOAD = "csrc/malloc/preload.c"
STARTER = "mempool/_boot/mempool.pth"
PUBLIC_HEADER = "csrc/plan/plan.h"
HEADERS = glob("csrc/*/*.h") + glob("mempool/**/*.h", recursive=True)
COMMON_FLAGS = ["-std=gnu11", "-g0", "-pthread", *([] if MACOS else ["-fno-plt"])]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()

# Each Cython module, and the C files beside it that it includes.
MODULES = {
    "_core.pool": ["interpreter.c", "numpy_handler.c", "raw_allocator.c"],
    "_core.streams": ["cupy_memory.c"],
    "_core.buffer": [],
    "_core.replay": ["replay_handler.c"],
    "_core.tensor_table": ["tensor_*.c"],
    "_core.scopes": [],
    "_core.trace": ["trace_*.c"],
    "_planner": [],
    "_nonzeros": [],
}
# Cython's output is most of the build. It is optimised only where it runs for every array.
HOT_MODULES = ("streams", "buffer", "replay", "tensor_table")


class Library(Extension):
    """A plain shared library inside the package. It needs nothing of Python."""


def library(name: str, sources: list[str], flags: list[str], needs: list[str]) -> Library:
    if MACOS:
        link_flags = ["-dynamiclib", f"-Wl,-install_name,@rpath/{name}.so"]
    else:  # Calls within a library go straight to its own functions, as they always do on macOS.
        flags = [*flags, "-fno-semantic-interposition"]
        link_flags = [f"-Wl,-soname,{name}.so", "-Wl,-Bsymbolic"]
    return Library(
        f"mempool.{name}",
        sources,
        extra_compile_args=flags,
        extra_link_args=link_flags,
        libraries=needs,
    )


def libraries() -> list[Library]:
    sources = sorted({*glob("csrc/*/*.c")} - {PRELOAD})
    if PORTABLE:
        return [library("libmempool", sources, ["-O3", "-DMP_PORTABLE"], ["dl", "m"])]
    preload = library("libmempool_preload", [PRELOAD], ["-O2"], [])
    preload.extra_link_args += ["-nodefaultlibs", "-lgcc"]  # It must load under any C library.
    return [library("libmempool", sources, ["-O3"], ["dl", "m"]), preload]


def module(name: str, patterns: list[str]) -> Extension:
    path = f"mempool/{name.replace('.', '/')}.pyx"
    folder = os.path.dirname(path)
    origin = "@loader_path" if MACOS else "$ORIGIN"
    return Extension(
        f"mempool.{name}",
        [path, *sorted(file for pattern in patterns for file in glob(f"{folder}/{pattern}"))],
        include_dirs=[folder, numpy.get_include()],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_22_API_VERSION")],
        extra_compile_args=["-O2", "-fwrapv", "-DNDEBUG", "-fvisibility=hidden"],
        extra_link_args=[f"-Wl,-rpath,{origin}" + "/.." * name.count(".")],
    )


class Build(build_ext):
    """Compiles every file in parallel, then links the libraries and, against them, the modules."""

    def get_ext_filename(self, fullname: str) -> str:
        if isinstance(self.ext_map.get(fullname), Library):
            return os.path.join(*fullname.split(".")) + ".so"
        return super().get_ext_filename(fullname)

    def build_extensions(self) -> None:
        sources = {target.name: target.sources for target in self.extensions}
        for translated in cythonize(
            [target for target in self.extensions if not isinstance(target, Library)],
            build_dir="build/cython",
            nthreads=CORES,
            force=self.force,
            compiler_directives={
                "language_level": 3,
                "freethreading_compatible": True,
                "auto_pickle": False,
                # Plain built-in functions are quicker to compile and to call.
                "binding": False,
                "embedsignature": True,
                "embedsignature.format": "clinic",
            },
        ):
            sources[translated.name] = translated.sources
        # Cython copies headers beside its output, where they would go stale and hide the real ones.
        for copy in glob("build/cython/**/*.h", recursive=True):
            os.unlink(copy)
        with ThreadPoolExecutor(CORES) as workers:
            objects = {
                target.name: [workers.submit(self.compile, target, s) for s in sources[target.name]]
                for target in reversed(self.extensions)  # the longest jobs first
            }
        for target in self.extensions:
            self.link(target, [job.result() for job in objects[target.name]])

    def link(self, target: Extension, objects: list[str]) -> None:
        linker = self.compiler.linker_so
        if isinstance(target, Library):
            # On macOS, Python links bundles, and nothing can be linked against one.
            self.compiler.linker_so = [word for word in linker if word != "-bundle"]
        else:
            objects.append(self.get_ext_fullpath("mempool.libmempool"))
        self.compiler.force = True  # Other flags may have chosen other, older objects.
        self.compiler.link_shared_object(
            objects,
            self.get_ext_fullpath(target.name),
            libraries=target.libraries,
            extra_postargs=["-pthread", *target.extra_link_args],
        )
        self.compiler.linker_so = linker

    def compile(self, target: Extension, source: str) -> str:
        flags = [*COMMON_FLAGS, *target.extra_compile_args]
        if source.startswith("build/"):
            flags.append("-O1" if target.name.endswith(HOT_MODULES) else "-O0")
        flags += shlex.split(os.environ.get("CFLAGS", ""))
        # Objects are kept apart by their flags, so that changing those compiles afresh.
        folder = (
            f"{self.build_temp}/{zlib.crc32(repr([self.compiler.compiler_so, flags]).encode()):x}"
        )
        [output] = self.compiler.object_filenames([source], output_dir=folder)
        newest = max(map(os.path.getmtime, [source, *HEADERS]))
        if self.force or not os.path.exists(output) or os.path.getmtime(output) < newest:
            includes = ["csrc", *target.include_dirs]
            self.compiler.compile(
                [source], folder, target.define_macros, includes, extra_postargs=flags
            )
        return output

    def run(self) -> None:
        super().run()
        root = "" if self.inplace else self.build_lib
        if PORTABLE:  # An earlier build's would be taken for this one's.
            for stale in glob(os.path.join(root, "mempool/libmempool_preload.so")):
                os.unlink(stale)
        folder = os.path.join(root, "mempool/include/mempool")
        self.mkpath(folder)
        self.copy_file(PUBLIC_HEADER, folder)


class BuildPython(build_py):
    """Puts the .pth file at the top of the wheel, whence it goes to site-packages."""

    def run(self) -> None:
        super().run()
        # An editable wheel leaves out what is built, but takes what is installed.
        install = self.get_finalized_command("install") if self.editable_mode else None
        self.copy_file(STARTER, install.install_lib if install else self.build_lib)


if __name__ == "__main__":
    setup(
        ext_modules=[*libraries(), *(module(*item) for item in MODULES.items())],
        cmdclass={"build_ext": Build, "build_py": BuildPython},
    )
