"""Statistics: for a pool, for a device, and in total."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from mempool import _core
from mempool._devices import find_device
from mempool._sizes import format_size


@dataclass(frozen=True)
class MemoryStats:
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

    def _rows(self) -> Iterator[tuple[str, int, str]]:
        for name, value in asdict(self).items():
            readable = "" if name.endswith("_count") else format_size(value)
            if name == "reuse_count" and self.allocation_count:
                readable = f"{value / self.allocation_count:.1%}"
            yield name, value, readable

    def __str__(self) -> str:
        return "\n".join("{:<19}{:>20,}{:>13}".format(*row).rstrip() for row in self._rows())

    def _repr_html_(self) -> str:
        pattern = "<tr><th style='text-align:left'>{}</th><td>{:,}</td><td>{}</td></tr>"
        return f"<table>{''.join(pattern.format(*row) for row in self._rows())}</table>"


def stats(device: str | None = None) -> MemoryStats:
    """Return the statistics of all pools, past and present, on one device or on every device."""
    return MemoryStats(**(_core.total_stats() if device is None else find_device(device).stats()))


def reset_stats() -> None:
    """Zero the counts of every pool and device. Current usage stays, and becomes the peak."""
    _core.reset_all_stats()
