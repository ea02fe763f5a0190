"""Runs a command once, and measures its time, its output and the memory of all its processes."""

import contextlib
import hashlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from typing import NamedTuple

SAMPLE_SECONDS = 0.01
# Reading a large process's pages takes a while, and must not slow what is being timed.
REST_PER_WORK = 20
ERROR_TAIL_BYTES = 2000


class Run(NamedTuple):
    status: int  # negative for a signal
    seconds: float
    peak_bytes: int
    output_digest: str
    last_errors: str


def measure(command: list[str], environment: dict[str, str], stdin: int) -> Run:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=environment, stdin=stdin, stdout=output, stderr=errors
        ) as process:
            sampler = TreeSampler(process.pid)
            try:
                sampler.start()
                _, status, usage = os.wait4(process.pid, 0)
                seconds = time.perf_counter() - start
                process.returncode = os.waitstatus_to_exitcode(status)
            finally:
                sampler.done.set()
                process.kill()  # Nothing, unless we were interrupted.
        sampler.join()
        digest = hashlib.sha256()
        output.seek(0)
        while chunk := output.read(2**20):
            digest.update(chunk)
        errors.seek(max(os.fstat(errors.fileno()).st_size - ERROR_TAIL_BYTES, 0))
        last_errors = errors.read().decode(errors="replace")
    # The system keeps the exact peak of the largest process, which sampling could miss.
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = max(largest, sampler.peak_bytes)
    return Run(process.returncode, seconds, peak, digest.hexdigest(), last_errors)


class TreeSampler(threading.Thread):
    """Sums the proportional set sizes of a process tree, so that shared pages count once."""

    def __init__(self, root: int) -> None:
        super().__init__(daemon=True)
        self.done = threading.Event()
        self.peak_bytes = 0
        self._tree = {root}
        self._strangers: set[int] = set()

    def run(self) -> None:
        rest = SAMPLE_SECONDS
        while os.path.isdir("/proc") and not self.done.wait(rest):
            start = time.thread_time()
            self._follow_tree()
            if len(self._tree) > 1:
                total = sum(_read_field(pid, "smaps_rollup", b"Pss:") for pid in self._tree)
                self.peak_bytes = max(self.peak_bytes, total * 1024)
            rest = max(SAMPLE_SECONDS, REST_PER_WORK * (time.thread_time() - start))

    def _follow_tree(self) -> None:
        """A process stays in the tree when its parent ends."""
        alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        self._tree &= alive
        parents = {pid: _read_field(pid, "status", b"PPid:") for pid in alive - self._strangers}
        while joining := {pid for pid in parents if parents[pid] in self._tree} - self._tree:
            self._tree |= joining
        self._strangers = alive - self._tree


def _read_field(pid: int, name: str, label: bytes) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        for line in file:
            if line.startswith(label):
                return int(line.split()[1])
    return 0  # It has ended.
