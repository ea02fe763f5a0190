"""What a finished trace holds. These classes are also the file format: docs/trace-format.md."""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple


class NodeKind(str, Enum):
    """What a node stands for. Members equal their lower-case names."""

    ROOT = "root"
    FUNCTION = "function"
    MODULE = "module"
    OP = "op"
    TENSOR = "tensor"
    OTHER = "other"

    def __str__(self) -> str:
        return self.value


class DeviceTiming(NamedTuple):
    """The time for which any of a span's streams on one clock was busy."""

    device: str
    clock_id: str
    busy_ns: int


class DeviceMemory(NamedTuple):
    """A span's bytes on one device."""

    device: str
    allocated_bytes: int
    peak_live_bytes: int
    residual_bytes: int


class Edge(NamedTuple):
    """A "call" from parent to child, or "data" from a span to a tensor whose storage it made."""

    source_id: int
    target_id: int
    kind: str


@dataclass(frozen=True, slots=True)
class GraphNode:
    """A span, or a tensor attached to one. Figures that were not observed are None.

    `allocated_bytes` counts the span's own allocations. `peak_live_bytes` and `residual_bytes`
    count its descendants' too. Peaks are never added across devices: `peak_live_bytes` is the
    highest of those in `device_memory`.
    """

    id: int
    parent_id: int | None
    name: str
    kind: NodeKind
    start_ns: int
    host_self_time_ns: int | None = None
    host_total_time_ns: int | None = None
    device_timings: tuple[DeviceTiming, ...] = ()
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    device: str | None = None
    allocated_bytes: int | None = None
    peak_live_bytes: int | None = None
    residual_bytes: int | None = None
    dense_bytes: int | None = None
    device_memory: tuple[DeviceMemory, ...] = ()
    producer_id: int | None = None
    thread: str | None = None
    error: str | None = None


@dataclass(frozen=True, slots=True)
class Frame:
    """A line of code, and its text with the lines around it."""

    file: str
    line: int
    function: str
    library: bool
    source: str = ""
    before: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    in_loop: bool | None = None  # within its function; None if its text is unknown


class Site(NamedTuple):
    """A call stack on one device: its parent's stack and one more frame.

    With a parent but no frame, it holds the native blocks of its parent's stack.
    """

    parent: int | None
    frame: int | None
    device: int
    allocation_count: int
    allocated_bytes: int
    peak_count: int
    peak_bytes: int
    final_count: int
    final_bytes: int

    @property
    def is_native(self) -> bool:
        return self.frame is None and self.parent is not None


class Sample(NamedTuple):
    time_ns: int
    live_bytes: int
    reserved_bytes: int


class Resident(NamedTuple):
    time_ns: int
    resident_bytes: int


class Refusal(NamedTuple):
    time_ns: int
    requested_bytes: int
    live_bytes: int
    site: int


@dataclass(frozen=True)
class DeviceUsage:
    """One device over the whole trace. Only blocks allocated during the trace are live in it."""

    name: str
    allocation_count: int
    allocated_bytes: int
    peak_bytes: int
    peak_ns: int
    peak_reserved_bytes: int
    final_bytes: int
    earlier_bytes: int
    refusal_count: int
    last_refusal: Refusal | None
    resolution_ns: int
    timeline: tuple[Sample, ...]

    @property
    def is_used(self) -> bool:
        return bool(self.allocation_count or self.peak_bytes or self.refusal_count)


class Holding(NamedTuple):
    """A site's resident memory: its blocks, as far as they were written, and its estimates."""

    site: int
    block_count: int
    written_bytes: int
    unwritten_bytes: int
    estimated_bytes: int


@dataclass(frozen=True)
class Residency:
    """What the sites held when they held most, and the other causes at the resident peak.

    An estimate at the host's root is growth for which no line could be found.
    """

    peak_ns: int
    earlier_bytes: int
    kept_bytes: int
    tracer_bytes: int
    holdings: tuple[Holding, ...]


class Change(NamedTuple):
    """What a site holds from now on: its blocks, written or not, and its estimates."""

    site: int
    nbytes: int


class Moment(NamedTuple):
    time_ns: int
    cpu_ns: int
    changes: tuple[Change, ...]


@dataclass(frozen=True)
class SparsityFinding:
    """The analysis of an attached tensor, or why there is none."""

    node_id: int
    sparsity: float | None
    advice: tuple[str, ...] = ()
    problem: str | None = None


@dataclass(frozen=True)
class Process:
    """One of those under `mempool run --trace`. A run's processes share its `run_id`."""

    pid: int
    run_id: str
    first: bool
    why_not_malloc: str | None = None


@dataclass(frozen=True)
class TraceData:
    nodes: tuple[GraphNode, ...]
    devices: tuple[DeviceUsage, ...]
    frames: tuple[Frame, ...]
    sites: tuple[Site, ...]
    sparsity: tuple[SparsityFinding, ...] = ()
    dropped_nodes: int = 0
    shortened_stacks: int = 0
    lost_allocations: int = 0
    sampled_allocations: int = 0
    resident: tuple[Resident, ...] = ()
    peak_resident_bytes: int = 0
    clock_ns: int = 0  # when it began, by the machine's monotonic clock
    process: Process | None = None
    complete: bool = True
    residency: Residency | None = None
    history: tuple[Moment, ...] = ()
    write_error: int = 0  # the errno that kept a later checkpoint from replacing this one
