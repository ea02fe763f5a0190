"""MiniMalloc's CSV format, as its tools write it and as spreadsheets save it."""

import codecs
import csv
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from mempool._files import wrong_kind
from mempool._planner import MAX_BUFFERS, NONE
from mempool._planning.lifetimes import Gap, Integers, LifetimeTable, check_count, check_unique
from mempool._planning.planner import Plan
from mempool._sizes import parse_size

Columns = list[tuple[str, Sequence[object]]]

MAX_FILE_BYTES = 2**30

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_BYTES = 2**20
_REQUIRED = ("id", "lower", "upper", "size")
_OPTIONAL = ("alignment", "offset", "hint", "gaps", "blob")
_OLD_NAMES = {"buffer": "id", "buffer_id": "id", "start": "lower", "begin": "lower", "end": "upper"}

_GAP = re.compile(r"(-?\d{1,19})-(-?\d{1,19})(?:@(\d{1,19}):(\d{1,19}))?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,.'\u2019\s])\d{3}(\1\d{3})*(?:(?!\1)[.,]0+)?")
_DECIMAL = re.compile(r"[+-]?\d+(?:[.,]\d*)?(e[+-]?\d{1,3})?", re.IGNORECASE)
_SEPARATOR = re.compile(f"[{_SEPARATORS}]")
_INNER_FORMULA = re.compile(r'(?<=[;\t|\n])(?=[ "]*[-=+@])')
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")


@dataclass(frozen=True)
class Sheet:
    """Buffers to plan, with the text of every column, which the output repeats."""

    table: LifetimeTable
    ids: Sequence[str]
    columns: Columns


def read_csv(path: Path) -> Sheet:
    with path.open("rb") as file:
        head = file.read(_HEADER_WITHIN_BYTES)
        if b"\0" in head[:4096] and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise wrong_kind("CSV text in UTF-8, nor named as a model (.onnx or .pt2)", head)
        start = _as_lines(head, is_whole=False)
        separator, header = _find_header(list(islice(start, _HEADER_WITHIN_LINES)))
        too_large = path.stat().st_size > MAX_FILE_BYTES
        data = b"" if too_large else head + file.read(MAX_FILE_BYTES)
    if too_large or len(data) > MAX_FILE_BYTES:
        raise ValueError("the file is larger than 1 GiB, the most that can be planned")
    lines, cells = _read_cells(_as_lines(data, is_whole=True), separator, header)
    return _interpret(header.titles, cells, lines)


def _as_lines(data: bytes, is_whole: bool) -> TextIO:
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")().decode(data, is_whole)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text: save the file as CSV UTF-8") from None
    return io.StringIO(text, newline="")


@dataclass(frozen=True)
class _Header:
    line: int
    titles: list[str]


def _spelling(title: str) -> str:
    return re.sub(r"[\s-]+", "_", title.strip().lower())


def _meaning(title: str) -> str:
    return _OLD_NAMES.get(_spelling(title), _spelling(title))


def _find_header(lines: list[str]) -> tuple[str, _Header]:
    """The header is the first line that, under some separator, names the required columns."""
    fewest_missing, nearest = list(_REQUIRED), ""
    for number, line in enumerate(lines, 1):
        for separator in _SEPARATORS:
            cells = csv.reader(
                [line[:100_000].replace("\0", "?")], delimiter=separator, skipinitialspace=True
            )
            titles = next(cells, [])
            missing = [name for name in _REQUIRED if name not in map(_meaning, titles)]
            if not missing:
                return separator, _Header(number, titles)
            if len(missing) < len(fewest_missing):
                fewest_missing, nearest = missing, f"line {number}: "
    if nearest:
        names = " or ".join(map(repr, fewest_missing))
        raise ValueError(f"{nearest}missing column: the header has no {names}")
    raise ValueError(
        "missing columns: no header names id, lower, upper and size, "
        "separated by commas, semicolons, tabs or bars"
    )


def _read_cells(
    stream: TextIO, separator: str, header: _Header
) -> tuple[list[int], list[list[str]]]:
    """Return each buffer's line number, and the cells by column."""
    reader = csv.reader(
        islice(stream, header.line, None), delimiter=separator, skipinitialspace=True
    )
    width = len(header.titles)
    lines: list[int] = []
    # One flat list: millions of row lists would keep the garbage collector busy.
    cells: list[str] = []
    try:
        for row in reader:
            if not "".join(row).strip() or row == header.titles:
                continue
            lines.append(header.line + reader.line_num)
            if len(row) != width:
                if "".join(row[width:]).strip():
                    raise ValueError(
                        f"line {lines[-1]}: {len(row)} cells under {width} column names; "
                        f"is there an unquoted {separator!r} in a cell?"
                    )
                row = (row + [""] * width)[:width]
            cells += row
            if len(lines) > MAX_BUFFERS:
                check_count(len(lines))
    except csv.Error as error:
        raise ValueError(f"line {header.line + reader.line_num}: {error}") from None
    return lines, [cells[column::width] for column in range(width)]


def _interpret(titles: list[str], cells: list[list[str]], lines: list[int]) -> Sheet:
    places: dict[str, int] = {}
    for place, title in enumerate(titles):
        name = _meaning(title)
        if name in _REQUIRED + _OPTIONAL and (first := places.setdefault(name, place)) != place:
            raise ValueError(f"columns {titles[first]!r} and {title!r} both give the {name}")
    ids = [cell.strip() for cell in cells[places["id"]]]
    repeated: dict[str, Sequence[object]] = {"id": ids}

    def describe(row: int) -> str:
        return f"line {lines[row]} (id {ids[row]!r})"

    def integers(name: str, default: int | None = None) -> Integers:
        if name not in places:
            return np.full(len(ids), default, np.int64)
        column = _read_integers(cells[places[name]], name, default, describe)
        repeated[name] = column.tolist()
        return column

    lower, upper, size = integers("lower"), integers("upper"), integers("size")
    inclusive = _spelling(titles[places["upper"]]) == "end"
    if inclusive and (upper == 2**63 - 1).any():
        raise ValueError(f"{describe(int(upper.argmax()))}: end + 1 does not fit in 64 bits")
    if "" in ids:
        raise ValueError(f"line {lines[ids.index('')]}: the id is empty")
    is_total = len(ids) > 1 and ids[-1].lower().rstrip(":") in ("total", "grand total", "sum")
    if is_total and size[-1] == size[:-1].sum():
        raise ValueError(f"{describe(-1)}: this looks like a row of totals; delete or rename it")
    check_unique(ids, describe)
    gaps = {}
    if "gaps" in places:
        texts = repeated["gaps"] = [" ".join(cell.split()) for cell in cells[places["gaps"]]]
        gaps = {row: _read_gaps(t, inclusive, describe(row)) for row, t in enumerate(texts) if t}
    optional = integers("alignment", 1), integers("offset", NONE), integers("hint", NONE)
    table = LifetimeTable(lower, upper + inclusive, size, *optional, describe, gaps)
    columns = [
        (_spelling(title), repeated[name]) if name in repeated else (title.strip(), column)
        for title, name, column in zip(titles, map(_meaning, titles), cells, strict=True)
        if name not in ("offset", "blob") and (name or any(map(str.strip, column)))
    ]
    return Sheet(table, ids, columns)


def _read_integers(
    cells: list[str], name: str, default: int | None, describe: Callable[[int], str]
) -> Integers:
    try:
        return np.fromiter(map(int, cells), np.int64, len(cells))
    except (ValueError, OverflowError):
        pass  # Not all plain integers: read them one by one.
    column = np.empty(len(cells), np.int64)
    for row, cell in enumerate(map(str.strip, cells)):
        try:
            column[row] = default if not cell and default is not None else _read_integer(cell, name)
        except OverflowError:
            raise ValueError(f"{describe(row)}: {name} {cell} does not fit in 64 bits") from None
        except ValueError as error:
            raise ValueError(f"{describe(row)}: {error}") from None
    return column


def _read_integer(cell: str, name: str) -> int:
    if not cell:
        raise ValueError(f"{name} is empty")
    text = cell.replace("\N{MINUS SIGN}", "-")
    grouped = _GROUPED.fullmatch(text)
    if grouped:
        mark = grouped[1]
        if mark in ",." and sum(map(text.count, ",.")) == 1:
            raise ValueError(
                f"{name} {cell!r} is ambiguous: it may be fractional or have a thousands "
                "separator; write a whole number in plain digits"
            )
        text = text.replace(mark, "")
    decimal = _DECIMAL.fullmatch(text)
    if decimal:
        value = Decimal(text.replace(",", "."))
        if value != value.to_integral_value():
            raise ValueError(f"{name} {cell!r} is fractional, but must be a whole number")
        if decimal[1] and int(value.as_tuple().exponent) > 0:
            raise ValueError(f"{name} {cell!r} may have been rounded: write all of its digits")
        return int(value)
    if name in ("lower", "upper"):
        raise ValueError(f"{name} {cell!r} is not a whole number")
    return parse_size(text, name)


def _read_gaps(text: str, inclusive: bool, where: str) -> list[Gap]:
    gaps = []
    for word in text.split():
        match = _GAP.fullmatch(word)
        if not match:
            raise ValueError(f"{where}: cannot read the gap {word!r}: write 3-5, or 3-5@0:16")
        lower, upper, begin, end = map(int, match.groups("0"))
        gaps.append((lower, upper + inclusive, begin, end))
    return gaps


def write_csv(file: TextIO, given: Columns, plan: Plan) -> None:
    """Repeat the given columns, and add the plan's."""
    columns = [*given, ("offset", plan.offsets)]
    if plan.blobs is not None:
        columns.append(("blob", plan.blobs))
    plain = csv.writer(file, lineterminator="\n")
    # MiniMalloc reads no quotes, so only the rows that a spreadsheet might split get them.
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    # Gaps were parsed, so they hold no formula, and other readers need them unchanged.
    cells = [
        [title, *column] if title == "gaps" else _as_text([title, *column], is_first=place == 0)
        for place, (title, column) in enumerate(columns)
    ]
    for row in zip(*cells, strict=True):
        may_split = any(isinstance(cell, str) and _SEPARATOR.search(cell) for cell in row)
        (quoted if may_split else plain).writerow(row)


def _as_text(cells: Sequence[object], is_first: bool) -> Iterator[object]:
    """Put an apostrophe before whatever a spreadsheet would run as a formula.

    One that expects another separator honours the quotes of the first column only. So in the
    others, what follows a separator inside a cell counts as the start of a cell too.
    """
    for cell in cells:
        if isinstance(cell, str):
            # The writer quotes a line feed, but not a lone carriage return.
            cell = cell.replace("\r\n", "\n").replace("\r", "\n")
            is_formula = cell.lstrip().startswith(("=", "+", "-", "@"))
            if is_formula and not _NEGATIVE_NUMBER.fullmatch(cell):
                cell = f"'{cell}"
            if not is_first:
                cell = _INNER_FORMULA.sub("'", cell)
        yield cell
