"""Statistics: for a pool, for a device, in total, and for the process."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from mempool import _core
from mempool._devices import find_device
from mempool._sizes import format_size


@dataclass(frozen=True)
class _Figures:
    """Prints its fields as a table."""

    def _readable(self, name: str, value: int) -> str:
        return format_size(value)

    def _rows(self) -> Iterator[tuple[str, int, str]]:
        return ((name, value, self._readable(name, value)) for name, value in asdict(self).items())

    def __str__(self) -> str:
        return "\n".join("{:<19}{:>20,}{:>13}".format(*row).rstrip() for row in self._rows())

    def _repr_html_(self) -> str:
        pattern = "<tr><th style='text-align:left'>{}</th><td>{:,}</td><td>{}</td></tr>"
        return f"<table>{''.join(pattern.format(*row) for row in self._rows())}</table>"


@dataclass(frozen=True)
class MemoryStats(_Figures):
    """The figures of one moment. Usage and totals are bytes as requested."""

    allocation_count: int
    deallocation_count: int
    current_usage: int
    peak_usage: int
    total_allocated: int
    total_deallocated: int
    memcpy_count: int
    memset_count: int
    reserved_bytes: int
    cached_bytes: int
    reuse_count: int
    failure_count: int

    def _readable(self, name: str, value: int) -> str:
        if name == "reuse_count" and self.allocation_count:
            return f"{value / self.allocation_count:.1%}"
        return "" if name.endswith("_count") else format_size(value)


@dataclass(frozen=True)
class ProcessStats(_Figures):
    """The process's host memory at one moment.

    `resident_bytes` is as the system counts it. `array_bytes` is live array data, and
    `native_bytes` the live blocks that the pool serves to malloc's callers. Those two are as
    requested, written or not.
    """

    resident_bytes: int
    array_bytes: int
    native_bytes: int
    cached_bytes: int


def process_stats() -> ProcessStats:
    """Return how much host memory the process has, and how much of it is in the pools."""
    on_host = [device.stats() for device in _core.devices() if device.ordinal < 0]
    return ProcessStats(
        _core.resident_bytes(),
        sum(each["current_usage"] for each in on_host),
        _core.native_bytes(),
        sum(each["cached_bytes"] for each in on_host),
    )


def stats(device: str | None = None) -> MemoryStats:
    """Return the statistics of all pools, past and present, on one device or on every device."""
    return MemoryStats(**(_core.total_stats() if device is None else find_device(device).stats()))


def reset_stats() -> None:
    """Zero the counts of every pool and device. Current usage stays, and becomes the peak."""
    _core.reset_all_stats()
