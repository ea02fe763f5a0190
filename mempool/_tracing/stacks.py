"""From the recorder's places to frames with their source text."""

import linecache
import os
import re
import sys
import sysconfig
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from mempool._tracing.records import Frame, Site

CONTEXT_LINES = 3
MAX_SOURCE_WIDTH = 200
MAX_SOURCE_BYTES = 2**24
LOOP = re.compile(r"\s*(async\s+)?(for\s.*\bin\b|while\b)")
FUNCTION = re.compile(r"\s*(async\s+)?def\s")
CELL = "Cell "  # how the name of a notebook's cell starts


class Sources(NamedTuple):
    """Where the traced Python kept its own code, and how to get a file's text."""

    library_prefixes: tuple[str, ...]
    lines_of: Callable[[str], list[str]]
    name_of: Callable[[str], str] = str


@cache
def own_sources() -> Sources:
    folders = sysconfig.get_path("stdlib"), os.path.dirname(os.path.dirname(__file__))
    return Sources(
        ("<frozen ", *(folder + os.sep for folder in folders)), read_lines, name_in_notebook
    )


def name_in_notebook(file: str) -> str:
    """A cell's code has a made-up file name, which IPython can turn into "Cell In[2]"."""
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    name = getattr(shell.compile, "format_code_name", lambda _: None)(file) if shell else None
    return " ".join(name) if name else file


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
    in_loop = _is_in_loop(sources.lines_of(file), line) if source else None
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.split(os.sep))
    if is_installed or file.startswith(sources.library_prefixes):
        return Frame(file, line, function, True, source, in_loop=in_loop)
    before, after = text(line - CONTEXT_LINES, line), text(line + 1, line + 1 + CONTEXT_LINES)
    return Frame(sources.name_of(file), line, function, False, source, before, after, in_loop)


def _is_in_loop(lines: list[str], line: int) -> bool:
    """Go by indentation, since parsing every file would hold up the program's exit."""
    indent = sys.maxsize
    for number in reversed(range(line)):
        text = lines[number]
        code = text.lstrip()
        if not code or code[0] in "#)]}" or len(text) - len(code) >= indent:
            continue
        if LOOP.match(text):
            return True
        indent = len(text) - len(code)
        if not indent or FUNCTION.match(text):
            break
    return False
