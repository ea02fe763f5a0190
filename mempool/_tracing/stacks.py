"""From the recorder's code objects to frames with their source text."""

import linecache
import os
import sysconfig
from functools import cache
from types import CodeType
from typing import Any

from mempool._tracing.records import Frame, Site

CONTEXT_LINES = 3
MAX_SOURCE_WIDTH = 200


def collect_sites(recorded: list[Any]) -> tuple[tuple[Frame, ...], tuple[Site, ...], list[int]]:
    """Merge the recorder's sites, which tell instructions apart, into one for each line.

    Also returns the number of the site into which each was merged.
    """
    frame_numbers: dict[tuple[str, int, str], int] = {}
    site_numbers: dict[tuple[int | None, int | None, int], int] = {}
    merged_into: list[int] = []
    totals: list[tuple[int, ...]] = []
    for parent, device, place, amounts in recorded:
        frame = place and frame_numbers.setdefault(_name(*place), len(frame_numbers))
        key = (None if parent is None else merged_into[parent], frame, device)
        number = site_numbers.setdefault(key, len(site_numbers))
        merged_into.append(number)
        if number == len(totals):
            totals.append(amounts)
        else:
            totals[number] = tuple(map(sum, zip(totals[number], amounts, strict=True)))
    sites = tuple(Site(*key, *total) for key, total in zip(site_numbers, totals, strict=True))
    for file in {file for file, _, _ in frame_numbers}:
        linecache.checkcache(file)
    return tuple(_read_frame(*name) for name in frame_numbers), sites, merged_into


def _name(code: CodeType, line: int) -> tuple[str, int, str]:
    return code.co_filename, line, code.co_name


def _read_frame(file: str, line: int, function: str) -> Frame:
    def text(first: int, end: int) -> tuple[str, ...]:
        lines = linecache.getlines(file)[max(first, 1) - 1 : max(end, 1) - 1]
        return tuple(each.rstrip()[:MAX_SOURCE_WIDTH] for each in lines)

    source = "".join(text(line, line + 1))
    if _is_library(file):
        return Frame(file, line, function, True, source)
    before, after = text(line - CONTEXT_LINES, line), text(line + 1, line + 1 + CONTEXT_LINES)
    return Frame(file, line, function, False, source, before, after)


def _is_library(file: str) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    return installed or file.startswith(_library_prefixes())


@cache
def _library_prefixes() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__))
    return "<frozen ", *(folder + os.sep for folder in folders)
