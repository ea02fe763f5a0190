"""Gathers stacks under the user's own line that led to them."""

import os
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from mempool._tracing.records import Frame, TraceData
from mempool._tracing.tables import Code

NO_STACK = "(outside Python)"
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
    # The innermost frames beneath it, by their bytes at the peak and then in all.
    callees: dict[Frame | None, tuple[int, int]] = field(default_factory=dict)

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
        callee = max(self.callees, key=self.callees.__getitem__, default=None)
        if callee is not None and callee != frame:
            details.append(f"via {describe(callee)}")
        text = (*frame.before, frame.source, *frame.after) if frame.source else ()
        listing = tuple(enumerate(text, frame.line - len(frame.before)))
        return Code(describe(frame), tuple(details), listing, frame.line)


def short_path(frame: Frame) -> str:
    """Return a library's file from its package down, and any other from the working folder."""
    parts = PurePosixPath(frame.file).parts
    roots = [at for at, part in enumerate(parts) if part in ("site-packages", "dist-packages")]
    return "/".join(parts[roots[-1] + 1 :]) if roots else frame.file.removeprefix(os.getcwd() + "/")


def place(frame: Frame | None) -> str:
    return NO_STACK if frame is None else f"{short_path(frame)}:{frame.line}"


def describe(frame: Frame | None) -> str:
    return NO_STACK if frame is None else f"{place(frame)} in {frame.function}"


def blamed_frames(data: TraceData) -> list[int | None]:
    """For each site, its innermost frame of the user's; failing that, its innermost frame."""
    users: list[int | None] = []
    for site in data.sites:
        if site.frame is not None and not data.frames[site.frame].library:
            users.append(site.frame)
        else:
            users.append(None if site.parent is None else users[site.parent])
    return [site.frame if own is None else own for site, own in zip(data.sites, users, strict=True)]


def frame_at(data: TraceData, number: int | None) -> Frame | None:
    return None if number is None else data.frames[number]


def lines_by_device(data: TraceData) -> list[list[Line]]:
    found: list[dict[int | None, Line]] = [{} for _ in data.devices]
    for site, blamed in zip(data.sites, blamed_frames(data), strict=True):
        if not site.allocation_count:
            continue
        lines = found[site.device]
        line = lines.get(blamed) or lines.setdefault(blamed, Line(frame_at(data, blamed)))
        for amount in AMOUNTS:
            setattr(line, amount, getattr(line, amount) + getattr(site, amount))
        callee = frame_at(data, site.frame)
        at_peak, in_all = line.callees.get(callee, (0, 0))
        line.callees[callee] = at_peak + site.peak_bytes, in_all + site.allocated_bytes
    return [list(lines.values()) for lines in found]
