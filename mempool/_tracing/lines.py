"""Gathers stacks under the user's own line that led to them."""

import os
from dataclasses import dataclass, field

from mempool._tables import Code
from mempool._tracing.blame import blame_sites, path_in_packages
from mempool._tracing.records import Frame, TraceData

NO_STACK = "(outside Python)"
SEVERAL_BLOCKS = 6
AMOUNTS = (
    "allocation_count",
    "allocated_bytes",
    "peak_count",
    "peak_bytes",
    "final_count",
    "final_bytes",
)


@dataclass
class Line:
    """All that one line allocated on one device, itself or through libraries."""

    frame: Frame | None
    allocation_count: int = 0
    allocated_bytes: int = 0
    peak_count: int = 0
    peak_bytes: int = 0
    final_count: int = 0
    final_bytes: int = 0
    native_bytes: int = 0  # of all that it allocated
    native_peak_bytes: int = 0
    piled_bytes: int = 0  # at the peak, of stacks that each held several blocks
    # The library frames beneath it, by their bytes at the peak and then in all.
    callees: dict[Frame | None, tuple[int, int]] = field(default_factory=dict)

    def absorb(self, other: "Line") -> None:
        for amount in *AMOUNTS, "native_bytes", "native_peak_bytes", "piled_bytes":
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
    def freed_count(self) -> int:
        return self.allocation_count - self.final_count

    @property
    def freed_bytes(self) -> int:
        return self.allocated_bytes - self.final_bytes

    def code(self) -> Code:
        frame = self.frame
        if frame is None:
            return Code(NO_STACK, ())
        details = [frame.source.strip()] if frame.source.strip() else []
        if callee := self.callee:
            details.append(f"via {describe(callee)}")
        text = (*frame.before, frame.source, *frame.after) if frame.source else ()
        listing = tuple(enumerate(text, frame.line - len(frame.before)))
        return Code(describe(frame), tuple(details), listing, frame.line)


def short_path(frame: Frame) -> str:
    """Return a library's file from its package down, and any other from the working folder."""
    return "/".join(path_in_packages(frame)) or frame.file.removeprefix(os.getcwd() + "/")


def place(frame: Frame | None) -> str:
    return NO_STACK if frame is None else f"{short_path(frame)}:{frame.line}"


def describe(frame: Frame | None) -> str:
    return NO_STACK if frame is None else f"{place(frame)} in {frame.function}"


def memory_name(device: str) -> str:
    """In words, since "cpu" alone reads as the processor."""
    return f"{'host' if device == 'cpu' else device} memory"


def frame_at(data: TraceData, number: int | None) -> Frame | None:
    return None if number is None else data.frames[number]


def lines_by_device(data: TraceData) -> list[list[Line]]:
    found: list[dict[int | None, Line]] = [{} for _ in data.devices]
    for site, (blamed, callee) in zip(data.sites, blame_sites(data), strict=True):
        if not site.allocation_count:
            continue
        part = Line(
            frame_at(data, blamed),
            **{amount: getattr(site, amount) for amount in AMOUNTS},
            native_bytes=site.allocated_bytes if site.is_native else 0,
            native_peak_bytes=site.peak_bytes if site.is_native else 0,
            piled_bytes=site.peak_bytes if site.peak_count >= SEVERAL_BLOCKS else 0,
            callees={frame_at(data, callee): (site.peak_bytes, site.allocated_bytes)},
        )
        line = found[site.device].setdefault(blamed, part)
        if line is not part:
            line.absorb(part)
    return [list(lines.values()) for lines in found]
