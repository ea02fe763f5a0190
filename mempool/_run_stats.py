"""`--stats`: the first Python prints its figures at exit, and a row for each of its workers.

A worker may be killed, as multiprocessing's are, so it keeps its row in a file while it runs.
"""

import contextlib
import json
import os
import shutil
import sys

from mempool import _core
from mempool._process_end import after_fork, at_end, command_line
from mempool._sizes import format_size
from mempool._stats import MemoryStats, process_stats
from mempool._tables import Cell, Table, count, size

MOST_ROWS = 64
COLUMNS = ("pid", "peak resident", "peak of arrays", "arrays made", "native at end", "command")

Row = tuple[int, int, int, int, int, str]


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
        after_fork(self._keep_row)
        at_end(self._finish)

    def _keep_row(self) -> None:
        if os.getpid() != self._first:
            with contextlib.suppress(OSError):
                os.kill(self._first, 0)  # Only it would remove the folder.
                os.makedirs(self._folder, 0o700, exist_ok=True)
                _core.keep_usage_file(os.fsencode(f"{self._folder}/{os.getpid()}"), self._label)

    def _finish(self) -> None:
        own: Row = json.loads(_core.describe_usage(self._label))
        if os.getpid() == self._first:
            parts = [*_device_tables(), self._process_table(own)]
            if workers := self._collect_rows():
                parts.append(_rows_table([own, *workers]))
        elif _core.write_files_now():
            return
        else:  # It has outlived the first process, or changed its user.
            parts = [_rows_table([own])]
        print(*parts, sep="\n", file=sys.__stderr__, flush=True)

    def _process_table(self, own: Row) -> str:
        lines = ["mempool statistics for the whole process", str(process_stats())]
        lines.append(f"{'peak_resident_bytes':<19}{own[1]:>20,}{format_size(own[1]):>13}")
        if self._why_not_malloc:
            lines.append(f"Only arrays were pooled, not malloc: {self._why_not_malloc}.")
        return "\n".join(lines)

    def _collect_rows(self) -> list[Row]:
        rows = []
        with contextlib.suppress(FileNotFoundError):
            for name in filter(str.isdecimal, os.listdir(self._folder)):
                with open(os.path.join(self._folder, name), "rb") as file:
                    rows.append(json.load(file))
        # Renamed first, so that a worker that still runs cannot add to it.
        with contextlib.suppress(OSError):
            os.rename(self._folder, self._folder + ".read")
            shutil.rmtree(self._folder + ".read")
        return sorted(rows, key=lambda row: -row[1])


def _device_tables() -> list[str]:
    return [
        f"mempool statistics for {device.name} arrays\n{MemoryStats(**device.stats())}"
        for device in _core.devices()
    ]


def _rows_table(rows: list[Row]) -> str:
    cells: list[list[Cell]] = [
        [str(pid), size(resident), size(arrays), count(made), size(native), command]
        for pid, resident, arrays, made, native, command in rows[:MOST_ROWS]
    ]
    rest = f"and {len(rows) - MOST_ROWS:,} smaller" if len(rows) > MOST_ROWS else ""
    return Table("mempool statistics for each process", COLUMNS, cells, rest).text()
