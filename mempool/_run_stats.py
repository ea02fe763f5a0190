"""`--stats`: the first Python prints its figures at exit, and a row for each of its workers.

A worker may be killed, as multiprocessing's are, so it keeps its row in a file while it runs.
"""

import contextlib
import json
import os
import shutil
import sys
from typing import NamedTuple

from mempool import _core
from mempool._process_end import after_fork, at_end, at_sigterm, command_line
from mempool._sizes import format_size
from mempool._stats import MemoryStats, ProcessStats, process_stats
from mempool._tables import Cell, Table, count, size

MOST_ROWS = 64
COLUMNS = ("pid", "peak resident", "peak of arrays", "arrays made", "native at end", "command")


class Usage(NamedTuple):
    """One process's figures, as mp_describe_usage writes them."""

    pid: int
    peak_resident_bytes: int
    resident_bytes: int
    native_bytes: int
    native_count: int
    native_reuse_count: int
    returned_bytes: int
    arrays: MemoryStats
    command: str


def _parse(text: str | bytes) -> Usage:
    items = json.loads(text)
    items[-2] = MemoryStats(*items[-2])
    return Usage(*items)


class RunStats:
    def __init__(self, why_not_malloc: str | None) -> None:
        self._why_not_malloc = why_not_malloc
        first, _, self._folder = os.environ["MEMPOOL_RUN_STATS"].partition(os.pathsep)
        if not self._folder:
            temporary = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
            first, self._folder = str(os.getpid()), f"{temporary}/mempool-{os.urandom(8).hex()}"
            os.environ["MEMPOOL_RUN_STATS"] = first + os.pathsep + self._folder
        self._first = int(first)
        self._label = json.dumps(command_line()).encode()
        self._keep_row()
        after_fork(_core.reset_all_stats)
        after_fork(self._keep_row)
        at_end(self._finish)
        if os.getpid() == self._first:
            at_sigterm(_print_after_sigterm, self._folder, why_not_malloc, command_line())

    def _keep_row(self) -> None:
        if os.getpid() != self._first:
            with contextlib.suppress(OSError):
                os.kill(self._first, 0)  # Only it would remove the folder.
                os.makedirs(self._folder, 0o700, exist_ok=True)
                _core.keep_usage_file(os.fsencode(f"{self._folder}/{os.getpid()}"), self._label)

    def _finish(self) -> None:
        own = _parse(_core.describe_usage(self._label))
        if os.getpid() == self._first:
            devices = {each.name: MemoryStats(**each.stats()) for each in _core.devices()}
            usages = [own, *_collect_rows(self._folder)]
            _say(_report(usages, devices, process_stats(), self._why_not_malloc))
        elif not _core.write_files_now():  # It has outlived the first process, or changed its user.
            _say(_rows_table([own]))


def _print_after_sigterm(folder: str, why_not_malloc: str | None, command: str, usage: str) -> None:
    own = _parse(usage)._replace(command=command)
    process = ProcessStats(
        own.resident_bytes, own.arrays.current_usage, own.native_bytes, own.arrays.cached_bytes
    )
    _say(_report([own, *_collect_rows(folder)], {"cpu": own.arrays}, process, why_not_malloc))


def _say(text: str) -> None:
    if sys.__stderr__:  # Otherwise `print` would take standard output.
        print(text, file=sys.__stderr__, flush=True)


def _collect_rows(folder: str) -> list[Usage]:
    rows = []
    with contextlib.suppress(FileNotFoundError):
        for name in filter(str.isdecimal, os.listdir(folder)):
            with open(os.path.join(folder, name), "rb") as file:
                rows.append(_parse(file.read()))
    # Renamed first, so that a worker that still runs cannot add to it.
    with contextlib.suppress(OSError):
        os.rename(folder, folder + ".read")
        shutil.rmtree(folder + ".read")
    return sorted(rows, key=lambda row: -row.peak_resident_bytes)


def _report(
    usages: list[Usage],
    devices: dict[str, MemoryStats],
    process: ProcessStats,
    why_not_malloc: str | None,
) -> str:
    peak = usages[0].peak_resident_bytes
    parts = [_summary(usages, why_not_malloc), ""]
    for name, stats in devices.items():
        parts += [f"mempool statistics for {name} arrays", str(stats)]
    parts += ["mempool statistics for the whole process", str(process)]
    parts.append(f"{'peak_resident_bytes':<19}{peak:>20,}{format_size(peak):>13}")
    if len(usages) > 1:
        parts.append(_rows_table(usages))
    return "\n".join(parts)


def _summary(usages: list[Usage], why_not_malloc: str | None) -> str:
    arrays = sum(each.arrays.allocation_count for each in usages)
    blocks = sum(each.native_count for each in usages)
    reused = sum(each.arrays.reuse_count + each.native_reuse_count for each in usages)
    largest = max(usages, key=lambda each: each.peak_resident_bytes)
    returned = sum(each.returned_bytes for each in usages)
    cached = sum(each.arrays.cached_bytes for each in usages)

    scope = f" in {len(usages):,} processes" if len(usages) > 1 else ""
    if why_not_malloc:
        opening = f"for arrays, but not malloc: {why_not_malloc}"
    else:
        opening = "for arrays and malloc's large blocks"
    reuse = "nothing, since no host memory was asked of it"
    if arrays + blocks:
        reuse = f"{reused / (arrays + blocks):.1%} of {arrays + blocks:,} requests"
        reuse += f" ({arrays:,} for arrays, {blocks:,} from malloc)" if blocks else ""
    peak = f"{format_size(largest.peak_resident_bytes)} resident"
    peak += f", and {format_size(largest.arrays.peak_usage)} of arrays"
    return (
        f"mempool: the pool was on{scope}, {opening}.\n"
        f"  reused     {reuse}\n"
        f"  peak       {peak}{', in the largest process' if scope else ''}\n"
        f"  gave back  {format_size(returned)} to the system, and ended with"
        f" {format_size(cached)} cached"
    )


def _rows_table(rows: list[Usage]) -> str:
    cells: list[list[Cell]] = [
        [
            str(row.pid),
            size(row.peak_resident_bytes),
            size(row.arrays.peak_usage),
            count(row.arrays.allocation_count),
            size(row.native_bytes),
            row.command,
        ]
        for row in rows[:MOST_ROWS]
    ]
    rest = f"and {len(rows) - MOST_ROWS:,} smaller" if len(rows) > MOST_ROWS else ""
    return Table("mempool statistics for each process", COLUMNS, cells, rest).text()
