"""The pool disturbs nothing else in the process."""

import ctypes.util
import os
import shutil
import subprocess
import sys

import pytest

ONE_THREAD = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
LIBC = """
        import ctypes
        libc = ctypes.CDLL(None, use_errno=True)

        def pages_of(array):
            start = array.ctypes.data // PAGE * PAGE
            return ctypes.c_void_p(start), ctypes.c_size_t(array.ctypes.data + array.nbytes - start)

        def status(field):
            lines = open("/proc/self/status")
            return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))

        PAGE = os.sysconf("SC_PAGESIZE")
"""
# Calls in both systemd's @system-service and Docker's default profile, that Python or we make.
ALLOWED_CALLS = """
    brk clock_gettime clock_nanosleep clone clone3 close close_range exit exit_group fstat futex
    getpid getrlimit gettid madvise membarrier mmap mprotect mremap msync munlock munmap nanosleep
    newfstatat open openat prctl pread64 prlimit64 read rseq rt_sigaction
    rt_sigprocmask sched_getaffinity sched_yield set_robust_list sysinfo tgkill wait4 write
    getrusage pselect6 select
"""


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_systemd_allows_the_calls_that_we_allow_ourselves():
    def calls_in(group):
        listing = subprocess.check_output(["systemd-analyze", "syscall-filter", group], text=True)
        names = [line.strip() for line in listing.splitlines()[1:] if "#" not in line]
        return {call for name in names for call in (calls_in(name) if "@" in name else [name])}

    assert set(ALLOWED_CALLS.split()) <= calls_in("@system-service")


def test_our_threads_take_no_descriptor(isolated):
    isolated("""
        mempool.install()
        free = os.dup(1)
        os.close(free)
        end = time.monotonic() + 1.5
        while time.monotonic() < end:
            np.ones(8 * MIB)
            for _ in range(20_000):
                assert os.dup(1) == free
                os.close(free)
    """)


@pytest.mark.skipif(not ctypes.util.find_library("seccomp"), reason="needs libseccomp")
@pytest.mark.linux
def test_only_calls_that_sandboxes_allow_are_made(isolated):
    code = """
        import ctypes, ctypes.util

        KILL_PROCESS, ALLOW = 0x80000000, 0x7FFF0000
        seccomp = ctypes.CDLL(ctypes.util.find_library("seccomp"))
        seccomp.seccomp_init.restype = ctypes.c_void_p
        rules = ctypes.c_void_p(seccomp.seccomp_init(ctypes.c_uint32(KILL_PROCESS)))
        for name in sys.argv[1].split():
            number = seccomp.seccomp_syscall_resolve_name(name.encode())
            seccomp.seccomp_rule_add(rules, ALLOW, number, 0)
        pool = mempool.install()
        pool.stats()
        assert seccomp.seccomp_load(rules) == 0
        kept = []
        for size in (100, 20_000, 400_000, 3 * MIB, 5 * MIB, 7 * MIB):
            [np.ones(size) for _ in range(4)]
            kept += [np.empty(size), np.zeros(size)]
            kept[-1].resize(2 * size, refcheck=False)
        time.sleep(1.7)
        if os.fork() == 0:
            os._exit(0)
        os.wait()
        pool.stats(), pool.trim()
        os._exit(0)
    """
    isolated(code, ALLOWED_CALLS, env=ONE_THREAD)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.linux
def test_no_page_is_ever_freed_lazily(tmp_path):
    """Some kernels drop such a page even after it has been written."""
    code = """if True:
        import time, numpy as np
        for size in (20_000, 1 << 20, 8 << 20):
            [np.ones(size) for _ in range(4)]
            kept = [np.empty(size) for _ in range(6)], bytes(size)
        time.sleep(3.2)
    """
    log = tmp_path / "calls"
    tracer = ["strace", "-f", "-e", "trace=madvise", "-o", log]
    subprocess.run([*tracer, sys.executable, "-m", "mempool", "run", "-c", code], check=True)
    assert "MADV_HUGEPAGE" in log.read_text() or "MADV_DONTNEED" in log.read_text()
    assert "MADV_FREE" not in log.read_text()


@pytest.mark.linux
def test_a_lock_or_protection_stays_with_its_array(isolated):
    isolated(
        LIBC
        + """
        mempool.install()
        below, guarded, above = (np.ones(100_000) for _ in range(3))
        assert libc.mprotect(*pages_of(guarded), 1) == 0  # read only
        below[:] = above[:] = 2
        locked = libc.mlock(*pages_of(below)) == 0
        assert not locked or status("VmLck") >= below.nbytes
        del below, guarded
        assert status("VmLck") == 0
        assert all(array.all() for array in [np.ones(100_000) for _ in range(3)])
    """
    )


@pytest.mark.linux
def test_a_lock_or_protection_ends_with_the_tail_that_a_resize_cuts_off(isolated):
    isolated(
        LIBC
        + """
        mempool.install()
        array = np.ones(5 * MIB)
        libc.mlock(*pages_of(array[4 * MIB : 4 * MIB + 100_000]))
        assert libc.mprotect(*pages_of(array[3 * MIB :]), 1) == 0  # read only
        array.resize(2 * MIB, refcheck=False)
        assert status("VmLck") == 0
        assert all(array.all() for array in [np.ones(MIB) for _ in range(4)])
    """
    )


@pytest.mark.parametrize("flags", [2, 3], ids=["future", "current and future"])
def test_mlockall_makes_resident_only_what_was_asked_for(isolated, flags):
    code = """
        if sys.argv[2] == "pooled":
            mempool.install()
        np.ones(MIB)
        locked = libc.mlockall(int(sys.argv[1])) == 0
        arrays = [np.ones(25 * MIB, "uint8") for _ in range(8)]
        print(status("RssAnon"))
        del arrays[::2]
        mempool.trim()
        assert not np.zeros(25 * MIB, "uint8").any() and (status("VmLck") >= 100 * MIB) == locked
    """
    stock, pooled = (
        int(isolated(LIBC + code, flags, side, env=ONE_THREAD)) for side in ("stock", "pooled")
    )
    assert pooled < stock + (24 << 20)


def test_a_block_of_several_mappings_is_resized_whole(isolated):
    isolated(
        LIBC
        + """
        mempool.install()
        array = np.arange(3 * MIB)
        libc.madvise(*pages_of(array[MIB : MIB + 100_000]), 10)  # MADV_DONTFORK splits it
        obstacle = np.ones(MIB)
        array.resize(5 * MIB, refcheck=False)
        assert (array[: 3 * MIB] == np.arange(3 * MIB)).all() and not array[3 * MIB :].any()
        assert not np.zeros(3 * MIB).any()
    """
    )


@pytest.mark.parametrize("freed", [False, True], ids=["resized", "moved"])
@pytest.mark.linux
def test_a_block_partly_registered_with_userfaultfd_loses_nothing(isolated, freed):
    """From Linux 6.17, an mremap of such a range moves the first mapping and then fails."""
    code = """
        import fcntl, struct

        number = {"x86_64": 323, "aarch64": 282}[os.uname().machine]
        watcher = libc.syscall(number, 1)  # UFFD_USER_MODE_ONLY
        if watcher < 0:
            sys.exit(print("refused"))
        fcntl.ioctl(watcher, 0xC018AA3F, struct.pack("3Q", 0xAA, 0, 0))  # UFFDIO_API
        pool = mempool.install()
        array = np.arange(3 * MIB)
        obstacle = np.ones(MIB)
        for first in range(MIB // 8, 3 * MIB, MIB // 4):
            start = array[first:].ctypes.data // PAGE * PAGE
            write_protect_mode = struct.pack("4Q", start, 4 * PAGE, 2, 0)
            fcntl.ioctl(watcher, 0xC020AA00, write_protect_mode)  # UFFDIO_REGISTER
        if sys.argv[1] == "False":
            array.resize(5 * MIB, refcheck=False)
            assert (array[: 3 * MIB] == np.arange(3 * MIB)).all() and not array[3 * MIB :].any()
        else:
            del array
        for size in (MIB // 2, 4 * MIB, 5 * MIB, 6 * MIB):
            zeros = np.zeros(size)
            assert not zeros.any()
            zeros += 1
            del zeros
        assert obstacle.all()
        pool.check()
    """
    if "refused" in isolated(LIBC + code, freed):
        pytest.skip("needs userfaultfd")


def test_a_thread_that_failed_to_start_is_tried_again(isolated):
    code = """
        import resource

        pool = mempool.install()
        pool.stats()
        if os.getuid() == 0:
            os.setuid(65534)
        limits = resource.getrlimit(resource.RLIMIT_NPROC)
        if os.fork() == 0:  # The child starts without a thread of ours.
            resource.setrlimit(resource.RLIMIT_NPROC, (0, limits[1]))
            np.ones(MIB)
            alone = len(os.listdir("/proc/self/task"))
            resource.setrlimit(resource.RLIMIT_NPROC, limits)
            time.sleep(0.15)
            np.ones(MIB)
            os._exit(int(alone != 1 or len(os.listdir("/proc/self/task")) == 1))
        assert os.wait()[1] == 0
    """
    isolated(code, env=ONE_THREAD)


def test_reading_statistics_changes_nothing(isolated):
    code = """
        pool = mempool.install()
        pool.stats()
        addresses = []
        for turn in range(2000):
            addresses.append(np.ones(10 + turn % 7 * 2000).ctypes.data)
            if sys.argv[1] == "read":
                pool.stats(), mempool.stats()
        print([address - addresses[0] for address in addresses], pool.stats().reuse_count)
    """
    assert isolated(code, "read") == isolated(code, "not")
