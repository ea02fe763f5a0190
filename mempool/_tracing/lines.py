"""Gathers stacks under the user's own line that led to them."""

import os
from dataclasses import dataclass, field, fields

from mempool._tables import Code
from mempool._tracing.blame import blame_sites, path_in_packages
from mempool._tracing.records import Frame, Holding, TraceData
from mempool._tracing.stacks import CELL

HOST = "cpu"
NO_STACK = "(outside Python)"
SEVERAL_BLOCKS = 6
LEAST_COMPARED_ESTIMATE = 4 * 2**20


@dataclass
class Line:
    """All that one line allocated on one device, itself or through libraries.

    On the host, its part of the peak is resident memory, estimates included.
    """

    frame: Frame | None
    allocation_count: int = 0
    allocated_bytes: int = 0
    peak_count: int = 0
    peak_bytes: int = 0
    final_count: int = 0
    final_bytes: int = 0
    native_bytes: int = 0  # of all that it allocated
    requested_bytes: int = 0  # its blocks, written or not, when all blocks were at their most
    unwritten_bytes: int = 0  # of its blocks at the peak, and no part of `peak_bytes`
    # These are parts of `peak_bytes`.
    native_peak_bytes: int = 0
    estimated_bytes: int = 0
    import_bytes: int = 0
    piled_bytes: int = 0  # of stacks that each held several blocks
    # The library frames beneath it, by their bytes at the peak and then in all.
    callees: dict[Frame | None, tuple[int, int]] = field(default_factory=dict)

    def absorb(self, other: "Line") -> None:
        for amount in AMOUNTS:
            setattr(self, amount, getattr(self, amount) + getattr(other, amount))
        for callee, (at_peak, in_all) in other.callees.items():
            so_far = self.callees.get(callee, (0, 0))
            self.callees[callee] = so_far[0] + at_peak, so_far[1] + in_all

    @property
    def callee(self) -> Frame | None:
        return max(self.callees, key=self.callees.__getitem__, default=None)

    @property
    def kind(self) -> str:
        """What nearly all of its bytes are."""
        share = self.native_bytes / max(self.allocated_bytes, 1)
        return "arrays" if share < 0.1 else "native" if share > 0.9 else "both"

    @property
    def is_estimate(self) -> bool:
        return 10 * self.estimated_bytes > self.peak_bytes

    @property
    def is_import(self) -> bool:
        return 2 * self.import_bytes > self.peak_bytes

    @property
    def peak_kind(self) -> str:
        return "import" if self.is_import else "estimate" if self.is_estimate else self.kind

    @property
    def compared_bytes(self) -> int:
        """Its part of the peak, without the small estimates that differ in every run."""
        is_notable = self.estimated_bytes >= LEAST_COMPARED_ESTIMATE
        return self.requested_bytes + (self.estimated_bytes if is_notable else 0)

    @property
    def freed_count(self) -> int:
        return max(self.allocation_count - self.final_count, 0)

    @property
    def freed_bytes(self) -> int:
        """A line that resizes another's block may end with more than it allocated."""
        return max(self.allocated_bytes - self.final_bytes, 0)

    def code(self) -> Code:
        frame = self.frame
        if frame is None:
            return Code(NO_STACK, ())
        details = [frame.source.strip()] if frame.source.strip() else []
        if self.callee and not self.is_import:
            details.append(f"via {describe(self.callee)}")
        text = (*frame.before, frame.source, *frame.after) if frame.source else ()
        listing = tuple(enumerate(text, frame.line - len(frame.before)))
        return Code(describe(frame), tuple(details), listing, frame.line)


AMOUNTS = [each.name for each in fields(Line) if each.type is int]


def short_path(frame: Frame) -> str:
    """Return a library's file from its package down, and any other from the working folder."""
    return "/".join(path_in_packages(frame)) or frame.file.removeprefix(os.getcwd() + "/")


def place(frame: Frame | None) -> str:
    if frame is None:
        return NO_STACK
    return f"{short_path(frame)}{', line ' if frame.file.startswith(CELL) else ':'}{frame.line}"


def describe(frame: Frame | None) -> str:
    return NO_STACK if frame is None else f"{place(frame)} in {frame.function}"


def memory_name(device: str) -> str:
    """In words, since "cpu" alone reads as the processor."""
    return f"{'host' if device == HOST else device} memory"


def frame_at(data: TraceData, number: int | None) -> Frame | None:
    return None if number is None else data.frames[number]


def holdings_by_site(data: TraceData) -> list[Holding]:
    """Each site's part of its device's peak. Where pages were not counted, blocks stand in."""
    found = [
        Holding(number, 0, 0, 0, 0)
        if data.residency and data.devices[site.device].name == HOST
        else Holding(number, site.peak_count, site.peak_bytes, 0, 0)
        for number, site in enumerate(data.sites)
    ]
    for holding in data.residency.holdings if data.residency else ():
        is_unexplained = data.sites[holding.site].parent is None
        found[holding.site] = holding._replace(estimated_bytes=0) if is_unexplained else holding
    return found


def lines_by_device(data: TraceData) -> list[list[Line]]:
    found: list[dict[object, Line]] = [{} for _ in data.devices]
    for site, blame, held in zip(
        data.sites, blame_sites(data), holdings_by_site(data), strict=True
    ):
        if not any(site[3:]) and not any(held[1:]):
            continue
        peak_bytes = held.written_bytes + held.estimated_bytes
        part = Line(
            frame_at(data, blame.frame),
            site.allocation_count,
            site.allocated_bytes,
            held.block_count,
            peak_bytes,
            site.final_count,
            site.final_bytes,
            native_bytes=site.allocated_bytes if site.is_native else 0,
            requested_bytes=site.peak_bytes,
            unwritten_bytes=held.unwritten_bytes,
            native_peak_bytes=held.written_bytes if site.is_native else 0,
            estimated_bytes=held.estimated_bytes,
            import_bytes=peak_bytes if blame.is_import else 0,
            piled_bytes=held.written_bytes if held.block_count >= SEVERAL_BLOCKS else 0,
            callees={frame_at(data, blame.callee): (peak_bytes, site.allocated_bytes)},
        )
        add_line(found[site.device], part)
    return [list(lines.values()) for lines in found]


def add_line(lines: dict[object, Line], part: Line) -> None:
    """A comprehension is a function of its own before Python 3.12, but the same line."""
    line = lines.setdefault(part.frame and (part.frame.file, part.frame.line), part)
    if line is not part:
        line.absorb(part)
