"""Samples the memory of a process and its descendants."""

import contextlib
import os
import threading
import time

SAMPLE_SECONDS = 0.01
# Reading a large process's pages takes a while, and must not slow what is being timed.
REST_PER_WORK = 20


class TreeSampler(threading.Thread):
    """Sums the proportional set sizes of a process tree, so that shared pages count once."""

    def __init__(self, root: int) -> None:
        super().__init__(daemon=True)
        self.peak_bytes = 0
        self._done = threading.Event()
        self._tree = {root}
        self._strangers: set[int] = set()

    def run(self) -> None:
        rest = SAMPLE_SECONDS
        while os.path.isdir("/proc") and not self._done.wait(rest):
            start = time.thread_time()
            self._follow_tree()
            if len(self._tree) > 1:
                self.peak_bytes = max(self.peak_bytes, self.present_bytes())
            rest = max(SAMPLE_SECONDS, REST_PER_WORK * (time.thread_time() - start))

    def stop(self) -> None:
        self._done.set()
        self.join()

    def present_bytes(self) -> int:
        """A lone process counts its shared pages in full, as the system does for its peak."""
        field = ("smaps_rollup", b"Pss:") if len(self._tree) > 1 else ("status", b"VmRSS:")
        return 1024 * sum(_read_field(pid, *field) for pid in self._tree)

    def _follow_tree(self) -> None:
        """A process stays in the tree when its parent ends."""
        alive = {int(name) for name in os.listdir("/proc") if name.isdecimal()}
        self._tree &= alive
        parents = {pid: _read_field(pid, "status", b"PPid:") for pid in alive - self._strangers}
        while True:
            joining = {pid for pid in parents if parents[pid] in self._tree} - self._tree
            if not joining:
                break
            self._tree |= joining
        self._strangers = alive - self._tree


def _read_field(pid: int, name: str, label: bytes) -> int:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
        for line in file:
            if line.startswith(label):
                return int(line.split()[1])
    return 0  # It has ended.
