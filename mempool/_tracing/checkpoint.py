"""Reads what a process left that did not finish its trace: C's last snapshot, under a header."""

import os
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mempool._tracing.assembly import assemble
from mempool._tracing.decoding import decode
from mempool._tracing.notes import ORDERLY_END, Notes, SpanNote
from mempool._tracing.records import (
    Moment,
    NodeKind,
    Process,
    Refusal,
    Residency,
    Resident,
    Sample,
    Site,
    TraceData,
)
from mempool._tracing.stacks import Sources, read_lines


class Place(NamedTuple):
    file: str
    line: int
    function: str


class SpanLabel(NamedTuple):
    name: str
    kind: NodeKind
    thread: str


UNNAMED = SpanLabel("span", NodeKind.OTHER, "")  # past the limit on labels


class Tally(NamedTuple):
    device: int
    allocated_bytes: int
    peak_live_bytes: int
    residual_bytes: int


class SpanRow(NamedTuple):
    parent: int | None
    label: int | None
    start_ns: int
    end_ns: int | None
    tallies: tuple[Tally, ...]


@dataclass
class DeviceRow:
    name: str
    peak_bytes: int
    peak_ns: int
    peak_reserved_bytes: int
    refusal_count: int
    last_refusal: Refusal | None
    resolution_ns: int
    timeline: tuple[Sample, ...]


@dataclass
class Snapshot:
    """As csrc/trace/snapshot.c writes it. A site's `frame` is one of `places`."""

    start_ns: int
    duration_ns: int
    peak_resident_bytes: int
    shortened_stacks: int
    lost_allocations: int
    sampled_allocations: int
    places: tuple[Place, ...]
    span_labels: tuple[SpanLabel, ...]
    resident: tuple[Resident, ...]
    devices: tuple[DeviceRow, ...]
    sites: tuple[Site, ...]
    spans: tuple[SpanRow, ...]
    residency: Residency | None = None
    history: tuple[Moment, ...] = ()


@dataclass
class Checkpoint:
    name: str
    process: Process
    library_prefixes: tuple[str, ...]
    snapshot: Snapshot
    ending: str | None
    write_error: int = 0


def recover(document: dict[str, Any], written_at: float) -> TraceData:
    checkpoint = decode(document, Checkpoint)
    snapshot = checkpoint.snapshot
    started_at = written_at - snapshot.duration_ns / 1e9

    def lines_of(file: str) -> list[str]:
        """A file edited since would mislead. And a trace must not make us quote just any file."""
        if not os.path.isfile(file) or os.path.getmtime(file) > started_at + 1:
            return []
        lines = read_lines(file)
        is_script = bool(lines) and lines[0].startswith("#!") and "python" in lines[0]
        return lines if is_script or file.endswith(".py") else []

    complete = checkpoint.ending == ORDERLY_END
    error = None if complete else checkpoint.ending
    spans = {0: SpanNote(checkpoint.name, NodeKind.ROOT, None, 0, error=error)}
    try:
        for number, row in enumerate(snapshot.spans[1:], 1):
            name, kind, thread = UNNAMED if row.label is None else snapshot.span_labels[row.label]
            spans[number] = SpanNote(name, kind, thread, row.start_ns, row.end_ns)
        sources = Sources(checkpoint.library_prefixes, lines_of)
        data = assemble(Notes(spans), document["snapshot"], sources)
    except (LookupError, TypeError):
        raise ValueError("its snapshot refers to a part that it lacks") from None
    return replace(
        data, process=checkpoint.process, complete=complete, write_error=checkpoint.write_error
    )
