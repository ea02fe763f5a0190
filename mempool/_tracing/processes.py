"""A run of several processes, taken as a whole. The first trace is the first process's."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from typing import Any

from mempool._tables import Cell, Table, count, duration, size
from mempool._tracing.lines import NO_STACK, Line, lines_by_device
from mempool._tracing.records import TraceData

HOST = "cpu"
DETAILED_WORKERS = 3


def host_peak(data: TraceData) -> int:
    return sum(device.peak_bytes for device in data.devices if device.name == HOST)


def has_vanished(data: TraceData) -> bool:
    """Whether it stopped without notice. A pool that ends its workers by SIGTERM gives notice."""
    return not data.complete and data.nodes[0].error is None


def is_complete(run: Sequence[TraceData]) -> bool:
    return run[0].complete and not any(map(has_vanished, run))


def pid_of(data: TraceData) -> int | None:
    return data.process.pid if data.process else None


def detailed(run: Sequence[TraceData]) -> list[tuple[str, TraceData]]:
    """The processes that get tables and charts of their own, each after what to call it."""
    workers = nlargest(
        DETAILED_WORKERS, run[1:], lambda data: (has_vanished(data), host_peak(data))
    )
    return [("", run[0]), *((f"worker {pid_of(data)}, ", data) for data in workers)]


def joint_peak(run: Sequence[TraceData]) -> int:
    series = [
        [sample[:2] for device in data.devices if device.name == HOST for sample in device.timeline]
        for data in run
    ]
    return max(_highest_sum(run, series), *map(host_peak, run))


def joint_resident_peak(run: Sequence[TraceData]) -> int:
    """Pages that processes share count for each."""
    series = [data.resident for data in run]
    return max(_highest_sum(run, series), *(data.peak_resident_bytes for data in run))


def _highest_sum(run: Sequence[TraceData], series: Iterable[Sequence[tuple[int, ...]]]) -> int:
    changes = []
    for data, samples in zip(run, series, strict=True):
        level = 0
        for time_ns, nbytes in *samples, (data.nodes[0].host_total_time_ns or 0, 0):
            changes.append((data.clock_ns + time_ns, nbytes - level))
            level = nbytes
    total = highest = 0
    for _, change in sorted(changes, key=lambda change: change[0]):
        total += change
        highest = max(highest, total)
    return highest


def joint_lines(run: Sequence[TraceData]) -> list[Line]:
    """Each line's bytes at its own process's peak, summed over the processes; largest first."""
    joined: dict[object, Line] = {}
    for data in run:
        for device, lines in zip(data.devices, lines_by_device(data), strict=True):
            for line in lines if device.name == HOST else ():
                key = line.frame and (line.frame.file, line.frame.line)
                if joined.setdefault(key, line) is not line:
                    joined[key].absorb(line)
    holding = (line for line in joined.values() if line.peak_bytes)
    return sorted(holding, key=lambda line: -line.peak_bytes)


def process_tables(run: Sequence[TraceData], top: int) -> Iterator[Table]:
    workers = sorted(run[1:], key=lambda data: (not has_vanished(data), -host_peak(data)))
    shown = [run[0], *workers[: 8 * top]]
    rows: list[list[Cell]] = [
        [
            str(pid_of(data)),
            size(host_peak(data)),
            size(data.peak_resident_bytes),
            count(sum(device.allocation_count for device in data.devices)),
            duration(data.nodes[0].host_total_time_ns),
            "unfinished" if has_vanished(data) else data.nodes[0].error or "exit",
            data.nodes[0].name,
        ]
        for data in shown
    ]
    columns = "pid", "peak", "resident", "allocations", "time", "ending", "command"
    rest = f"and {len(run) - len(shown):,} smaller" if len(shown) < len(run) else ""
    yield Table("Processes", columns, rows, rest)


def as_json(run: Sequence[TraceData]) -> dict[str, Any]:
    """What `mempool report --json` prints."""

    def figures(part: Sequence[TraceData]) -> dict[str, Any]:
        return {
            "peak_bytes": joint_peak(part),
            "peak_resident_bytes": joint_resident_peak(part),
            "complete": is_complete(part),
            "lines": [
                {
                    "file": line.frame.file if line.frame else NO_STACK,
                    "line": line.frame.line if line.frame else 0,
                    "function": line.frame.function if line.frame else None,
                    "bytes": line.peak_bytes,
                    "native_bytes": line.native_peak_bytes,
                    "count": line.peak_count,
                }
                for line in joint_lines(part)
            ],
        }

    processes = [
        {"pid": pid_of(data), "name": data.nodes[0].name, "ended_by": data.nodes[0].error}
        | figures([data])
        for data in run
    ]
    return figures(run) | {"processes": processes}
