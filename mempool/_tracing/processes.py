"""A run of several processes, taken as a whole. The first trace is the first process's."""

from collections.abc import Iterable, Iterator, Sequence
from heapq import nlargest
from itertools import accumulate

from mempool._tables import Cell, Table, count, duration, size
from mempool._tracing.lines import HOST, Line, add_line, lines_by_device
from mempool._tracing.records import TraceData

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
    """The processes that get charts and span tables of their own, each after what to call it."""
    workers = nlargest(
        DETAILED_WORKERS,
        run[1:],
        lambda data: (has_vanished(data), data.peak_resident_bytes, host_peak(data)),
    )
    return [("", run[0]), *((f"worker {pid_of(data)}, ", data) for data in workers)]


def joint_peak(run: Sequence[TraceData]) -> int:
    series = [
        [sample[:2] for device in data.devices if device.name == HOST for sample in device.timeline]
        for data in run
    ]
    return max([*(total for _, total in _sums(run, series)), *map(host_peak, run)])


def joint_resident(run: Sequence[TraceData]) -> list[tuple[int, int]]:
    """Times from the start of the run, and bytes. Pages that processes share count for each."""
    return _sums(run, [data.resident for data in run])


def joint_resident_peak(run: Sequence[TraceData]) -> int:
    sums = (total for _, total in joint_resident(run))
    return max([*sums, *(data.peak_resident_bytes for data in run)])


def alive_at_resident_peak(run: Sequence[TraceData]) -> list[TraceData]:
    time_ns, total = max(joint_resident(run), key=lambda sample: sample[1], default=(0, 0))
    largest = max(run, key=lambda data: data.peak_resident_bytes)
    clock_ns = run[0].clock_ns + time_ns
    alive = [data for data in run if 0 <= clock_ns - data.clock_ns <= duration_of(data)]
    return alive if alive and total > largest.peak_resident_bytes else [largest]


def duration_of(data: TraceData) -> int:
    return data.nodes[0].host_total_time_ns or 0


def _sums(
    run: Sequence[TraceData], series: Iterable[Sequence[tuple[int, ...]]]
) -> list[tuple[int, int]]:
    changes = []
    for data, samples in zip(run, series, strict=True):
        level = 0
        for time_ns, nbytes in *samples, (duration_of(data), 0):
            changes.append((data.clock_ns - run[0].clock_ns + time_ns, nbytes - level))
            level = nbytes
    changes.sort(key=lambda change: change[0])
    totals = accumulate(change for _, change in changes)
    return [(time_ns, total) for (time_ns, _), total in zip(changes, totals, strict=True)]


def joint_lines(run: Sequence[TraceData]) -> dict[str, list[Line]]:
    """For each device, each line's figures in its own process, summed over the processes."""
    joined: dict[str, dict[object, Line]] = {}
    for data in run:
        for device, lines in zip(data.devices, lines_by_device(data), strict=True):
            for line in lines:
                add_line(joined.setdefault(device.name, {}), line)
    return {device: list(lines.values()) for device, lines in joined.items()}


def process_tables(run: Sequence[TraceData], top: int) -> Iterator[Table]:
    workers = sorted(run[1:], key=lambda data: (not has_vanished(data), -data.peak_resident_bytes))
    shown = [run[0], *workers[: 8 * top]]
    rows: list[list[Cell]] = [
        [
            str(pid_of(data)),
            size(data.peak_resident_bytes),
            size(host_peak(data)),
            count(sum(device.allocation_count for device in data.devices)),
            duration(data.nodes[0].host_total_time_ns),
            "unfinished" if has_vanished(data) else data.nodes[0].error or "exit",
            data.nodes[0].name,
        ]
        for data in shown
    ]
    columns = "pid", "resident", "blocks", "allocations", "time", "ending", "command"
    rest = f"and {len(run) - len(shown):,} smaller" if len(shown) < len(run) else ""
    yield Table("Processes", columns, rows, rest)
