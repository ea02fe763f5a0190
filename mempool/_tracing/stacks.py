"""From the recorder's places to frames with their source text."""

import linecache
import os
import sysconfig
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from mempool._tracing.records import Frame, Site

CONTEXT_LINES = 3
MAX_SOURCE_WIDTH = 200
MAX_SOURCE_BYTES = 2**24


class Sources(NamedTuple):
    """Where the traced Python kept its own code, and how to get a file's text."""

    library_prefixes: tuple[str, ...]
    lines_of: Callable[[str], list[str]]


@cache
def own_sources() -> Sources:
    folders = sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__))
    return Sources(("<frozen ", *(folder + os.sep for folder in folders)), read_lines)


def read_lines(file: str) -> list[str]:
    if os.path.isfile(file) and os.path.getsize(file) > MAX_SOURCE_BYTES:
        return []
    linecache.checkcache(file)
    return linecache.getlines(file)


def collect_sites(
    snapshot: dict[str, Any], sources: Sources
) -> tuple[tuple[Frame, ...], tuple[Site, ...], list[int]]:
    """Merge the recorder's sites, which tell instructions apart, into one for each line.

    Also returns the number of the site into which each was merged.
    """
    places = list(map(tuple, snapshot["places"]))
    frame_numbers: dict[tuple[str, int, str], int] = {}
    site_numbers: dict[tuple[int | None, int | None, int], int] = {}
    merged_into: list[int] = []
    totals: list[list[int]] = []
    for parent, place, device, *amounts in snapshot["sites"]:
        frame = None
        if place is not None:
            frame = frame_numbers.setdefault(places[place], len(frame_numbers))
        key = (None if parent is None else merged_into[parent], frame, device)
        number = site_numbers.setdefault(key, len(site_numbers))
        merged_into.append(number)
        if number == len(totals):
            totals.append(amounts)
        else:
            totals[number] = list(map(sum, zip(totals[number], amounts, strict=True)))
    sites = tuple(Site(*key, *total) for key, total in zip(site_numbers, totals, strict=True))
    sources = sources._replace(lines_of=cache(sources.lines_of))
    return tuple(_read_frame(*place, sources) for place in frame_numbers), sites, merged_into


def _read_frame(file: str, line: int, function: str, sources: Sources) -> Frame:
    def text(first: int, end: int) -> tuple[str, ...]:
        lines = sources.lines_of(file)[max(first, 1) - 1 : max(end, 1) - 1]
        return tuple(each.rstrip()[:MAX_SOURCE_WIDTH] for each in lines)

    source = "".join(text(line, line + 1))
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    if is_installed or file.startswith(sources.library_prefixes):
        return Frame(file, line, function, True, source)
    before, after = text(line - CONTEXT_LINES, line), text(line + 1, line + 1 + CONTEXT_LINES)
    return Frame(file, line, function, False, source, before, after)
