"""What Python knows of a trace, beside the bytes that C keeps: names, times and tensors."""

from dataclasses import dataclass, field
from typing import NamedTuple

from mempool._tracing.device_timer import DeviceTimer
from mempool._tracing.records import DeviceTiming, NodeKind, SparsityFinding
from mempool._tracing.tensors import TensorFacts

ORDERLY_END = "exit"  # as a checkpoint's ending


@dataclass(slots=True)
class SpanNote:
    name: str
    kind: NodeKind
    thread: str | None
    start_ns: int
    end_ns: int | None = None  # None if it lasted as long as the trace
    error: str | None = None
    timer: DeviceTimer | None = None
    device_timings: tuple[DeviceTiming, ...] = ()


class TensorNote(NamedTuple):
    name: str
    span: int
    start_ns: int
    facts: TensorFacts
    producer: int | None
    finding: SparsityFinding | None


@dataclass
class Notes:
    """Spans are known by the numbers that C gives them. The root is 0."""

    spans: dict[int, SpanNote]
    tensors: list[TensorNote] = field(default_factory=list)
    dropped_nodes: int = 0
    earlier_bytes: dict[str, int] = field(default_factory=dict)
