"""`mempool run` serves malloc, and keeps C's contract."""

import ctypes.util
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

pytestmark = pytest.mark.linux
FAULTS = Path(__file__).parent / "faults"
PRELUDE = """
import ctypes, os, sys
import mempool
from ctypes import c_size_t, c_void_p

def declared(library):
    library.malloc.restype, library.malloc.argtypes = c_void_p, [c_size_t]
    library.free.argtypes = [c_void_p]
    return library

libc = declared(ctypes.CDLL(None))

def served_bytes(make):
    before = mempool.process_stats().native_bytes
    held = make()
    return mempool.process_stats().native_bytes - before
"""


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("native")

    def build(name, *flags):
        library = folder / f"lib{name}.so"
        source = Path(__file__).parent / f"native/{name}.c"
        if not library.exists():
            command = ["cc", "-O1", "-fno-builtin", "-shared", "-fPIC", "-pthread", "-w", *flags]
            subprocess.run([*command, source, "-o", library], check=True)
        return library

    return build


def run(code, *arguments, beneath=None, stderr=""):
    env = (
        os.environ
        | {"OPENBLAS_NUM_THREADS": "1"}
        | ({"LD_PRELOAD": str(beneath)} if beneath else {})
    )
    command = [sys.executable, "-m", "mempool", "run", "-c", PRELUDE + textwrap.dedent(code)]
    result = subprocess.run(
        [*command, *arguments], capture_output=True, text=True, env=env, timeout=120
    )
    assert result.returncode == 0, result.stderr
    assert stderr in result.stderr if stderr else not result.stderr


@pytest.mark.parametrize("is_hooked", [False, True])
def test_the_contract_holds(build, is_hooked):
    code = """
        contract = ctypes.CDLL(sys.argv[1])
        assert served_bytes(lambda: libc.malloc(1 << 20)) >= 1 << 20
        assert served_bytes(lambda: libc.malloc(1000)) == 0
        contract.edges()
        foreign = ctypes.CDLL("libc.so.6")["__libc_malloc"]
        foreign.restype = c_void_p
        older = ctypes.memset(foreign(1 << 20), 5, 1 << 20)
        contract.cross_the_threshold(c_void_p(older), 1 << 20)
        contract.cross_the_threshold(None, 0)
        contract.stress(3, 600)
        mempool.default_pool().check()
    """
    run(code, build("contract"), beneath=build("hooks") if is_hooked else None)


@pytest.mark.parametrize("door", ["_ZdlPv", "sdallocx"])
def test_malloc_is_left_to_an_allocator_that_frees_by_other_ways(tmp_path, door):
    library = tmp_path / "liballocator.so"
    source = Path(__file__).parent / "native/side_door.c"
    subprocess.run(
        ["cc", "-shared", "-fPIC", f"-DSIDE_DOOR={door}", source, "-o", library], check=True
    )
    code = f"""
        import numpy as np

        libc.{door}(c_void_p(libc.malloc(1 << 20)))
        array = np.ones(1 << 20, "uint8")
        assert mempool.default_pool().stats().current_usage >= array.nbytes
        assert served_bytes(lambda: bytes(1 << 20)) >= 1 << 20
        raw_malloc = ctypes.pythonapi.PyMem_RawMalloc
        raw_malloc.restype = c_void_p
        block = raw_malloc(c_size_t(1 << 20))
        assert served_bytes(lambda: libc.free(block)) <= -1 << 20
    """
    run(code, beneath=library)


@pytest.mark.parametrize("name", ["jemalloc", "tcmalloc_minimal", "mimalloc"])
def test_the_contract_and_delete_hold_over_other_allocators(build, name):
    code = """
        aligned_new, sized_delete = libc._ZnwmSt11align_val_t, libc._ZdlPvmSt11align_val_t
        aligned_new.restype = c_void_p
        size, alignment = c_size_t(1 << 20), c_size_t(64)
        for block in [aligned_new(size, alignment) for _ in range(50)]:
            sized_delete(c_void_p(block), size, alignment)
        libc._ZdlPv(c_void_p(libc.malloc(1 << 20)))
        contract = ctypes.CDLL(sys.argv[1])
        contract.cross_the_threshold(None, 0)
        contract.stress(3, 600)
    """
    library = ctypes.util.find_library(name) or pytest.skip(f"{name} is not installed")
    run(code, build("contract"), beneath=library)


def test_arrays_survive_a_hook_that_drops_mremaps_fifth_argument(build):
    code = """
        import numpy as np

        log = np.arange(1 << 20)
        for _ in range(30):
            log = np.concatenate([log, np.arange(len(log), len(log) + 150_000)])
            assert not np.zeros(len(log)).any()
        length = len(log)
        log.resize(2 * length, refcheck=False)
        assert (log[:length] == np.arange(length)).all() and not log[length:].any()
    """
    run(code, beneath=build("hooks"))


def test_new_is_served():
    run("""
        cpp = ctypes.CDLL("libstdc++.so.6")
        cpp._Znwm.restype = c_void_p
        blocks = []
        assert served_bytes(lambda: blocks.append(cpp._Znwm(1 << 20))) >= 1 << 20
        assert served_bytes(lambda: cpp._ZdlPv(c_void_p(blocks[0]))) <= -1 << 20
    """)


@pytest.mark.parametrize("name", [None, "libc.so.6"])
def test_free_and_malloc_trim_work_however_libc_is_opened(name):
    run(f"""
        import numpy as np

        named = declared(ctypes.CDLL({name!r}))
        block = libc.malloc(1 << 20)
        assert served_bytes(lambda: named.free(block)) <= -1 << 20
        [np.ones(1 << 17) for _ in range(100)]
        assert mempool.process_stats().cached_bytes > 90 << 20
        assert named.malloc_trim(0) == 1 and mempool.process_stats().cached_bytes < 1 << 20
    """)


def test_a_deeply_bound_library_frees_what_libc_gives_it(build):
    code = """
        ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND).copy_and_free(b"x" * (1 << 20))
    """
    run(code, build("contract"), stderr="--arrays-only")


def test_the_loader_still_knows_its_caller(tmp_path):
    """RTLD_NEXT and $ORIGIN depend on who calls dlsym and dlopen."""
    (tmp_path / "inner").mkdir()
    sources = {
        "inner/libinner.so": "int which(void) { return 2; }",
        "libouter.so": """
            #define _GNU_SOURCE
            #include <dlfcn.h>
            int finds_inner(void) { return dlopen("libinner.so", RTLD_NOW) != 0; }
            int finds_inner_next(void) { return dlsym(RTLD_NEXT, "finds_inner") != 0; }
            int finds_itself(void) { return dlsym(RTLD_DEFAULT, "finds_inner") != 0; }
        """,
    }
    for name, source in sources.items():
        command = ["cc", "-xc", "-shared", "-fPIC", "-Wl,-rpath,$ORIGIN/inner", "-", "-o", name]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    code = """
        outer = ctypes.CDLL(sys.argv[1])
        assert (outer.finds_inner(), outer.finds_inner_next(), outer.finds_itself()) == (1, 0, 1)
    """
    run(code, tmp_path / "libouter.so")


def test_a_limit_and_the_statistics_concern_arrays_only():
    run("""
        pool = mempool.install(limit="1MiB")
        before = pool.stats()
        assert served_bytes(lambda: libc.malloc(20 << 20)) >= 20 << 20
        assert pool.stats().allocation_count == before.allocation_count
        assert pool.stats().peak_usage == before.peak_usage
    """)


def test_arrays_reuse_what_malloc_freed():
    run("""
        import numpy as np

        pool = mempool.install()
        libc.free(ctypes.memset(libc.malloc(40 << 20), 1, 40 << 20))
        pool.reset_stats()
        np.empty(4 << 20, "uint8")
        assert pool.stats().reuse_count == 1
    """)


@pytest.mark.parametrize("size", [100 << 10, 1 << 20, 40 << 20])
@pytest.mark.parametrize("earlier", [0, 1000], ids=["first block", "from the thread's cache"])
def test_a_double_free_aborts_at_once(size, earlier):
    code = f"""{PRELUDE}
for _ in range({earlier}):
    libc.free(ctypes.memset(libc.malloc(100 << 10), 1, 100 << 10))
block = ctypes.memset(libc.malloc({size}), 1, {size})
libc.free(block)
print("freed once", flush=True)
libc.free(block)
print("freed twice")
"""
    command = [sys.executable, "-m", "mempool", "run", "-c", code]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (-signal.SIGABRT, "freed once\n")
    assert "mempool: double free" in result.stderr


@pytest.mark.parametrize("program", sorted(FAULTS.glob("*.py")), ids=lambda path: path.stem)
def test_what_works_under_the_system_allocator_still_does(program):
    subprocess.run([sys.executable, "-m", "mempool", "run", program], check=True, timeout=120)


@pytest.mark.skipif("t" in sys.abiflags, reason="free-threaded objects bypass the raw allocator")
@pytest.mark.parametrize("traced_first", [False, True])
def test_install_reaches_pythons_own_large_blocks(isolated, traced_first):
    isolated(f"""
        import pickle, tracemalloc

        older = bytearray(b"o" * MIB)
        if {traced_first}:
            tracemalloc.start()
        mempool.install(python_blocks=True)
        text = bytearray(b"t" * 1_000_000)
        for _ in range(2000):
            text += b"t" * 1000
        older += text
        assert (mempool.process_stats().native_bytes >= len(text)) != {traced_first}
        tracemalloc.start()
        copy = pickle.loads(pickle.dumps(text))
        tracemalloc.stop()
        mempool.uninstall()
        del text[100:]
        assert (older, copy, text) == (b"o" * MIB + copy, b"t" * 3_000_000, b"t" * 100)
        before = mempool.process_stats().native_bytes
        later = bytes(MIB)
        assert mempool.process_stats().native_bytes == before
    """)
