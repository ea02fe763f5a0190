"""Reads Matrix Market through SciPy, which sees only lines that have been checked.

SciPy's parser takes the longest number that starts a value and skips the rest of the line, so
"0,5" would silently be a zero. It also writes out of bounds if the header is inconsistent.
"""

import bz2
import gzip
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from mempool._extras import needs_extra
from mempool._files import wrong_kind

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
MAX_LINE_CHARACTERS = 2**20

# What each cell of an entry is called, and how it is written.
_INDEX = r"[0-9]+"
_REAL = (
    "number",
    r"-?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eEdD][-+]?[0-9]+)?|(?i:nan|inf|infinity))",
)
_VALUES = {
    "real": [_REAL],
    "double": [_REAL],
    "complex": [_REAL, _REAL],
    "integer": [("whole number", r"-?[0-9]+(?:\.0*(?:[eE][-+]?0+)?)?")],
    "unsigned-integer": [("whole number without a sign", r"[0-9]+(?:\.0*)?")],
    "pattern": [],
}
_BANNER_WORDS = (
    ("matrix",),
    ("coordinate", "array"),
    tuple(_VALUES),
    ("general", "symmetric", "skew-symmetric", "hermitian"),
)


@dataclass(frozen=True)
class _Header:
    text: str  # as SciPy should see it, on as many lines as in the file
    field: str
    shape: tuple[int, int]
    is_dense: bool
    entries: int


def load_matrix_market(path: Path) -> Any:
    with needs_extra("sparsity"):
        import scipy.io

    opener = OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        header = _read_header(file)
        if opener is open and path.is_file() and header.entries > path.stat().st_size:
            raise ValueError(
                f"the file is too short for the {header.entries:,} entries it declares"
            )
        body = _checked_body(file, header)
        if header.is_dense and not header.entries:  # SciPy would divide by zero
            list(body)
            return np.zeros(header.shape)
        return scipy.io.mmread(_Stream(chain([header.text], body)), spmatrix=False)


def _read_header(file: TextIO) -> _Header:
    lines = enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1)
    filled = ((number, line.strip()) for number, line in lines if line.strip())
    number, line = next(filled, (1, ""))
    mark, *words = line.lower().split() or [""]
    if mark not in ("%%matrixmarket", "%matrixmarket"):
        raise wrong_kind("Matrix Market, which starts with %%MatrixMarket", line.encode())
    words = [*words, "", "", "", ""][:4]
    for word, choices in zip(words, _BANNER_WORDS, strict=True):
        if word not in choices:
            raise _fault(number, line, f"needs {' or '.join(choices)} in place of {word[:20]!r}")
    _, layout, field, symmetry = words
    is_dense = layout == "array"
    if is_dense and field == "pattern":
        raise _fault(number, line, "declares an array with no values")

    number, line = next((each for each in filled if not each[1].startswith("%")), (0, ""))
    if not line:
        raise ValueError("the file ends before the line that gives the matrix's size")
    sizes = line.partition("%")[0].split()
    is_whole = all(re.fullmatch("[0-9]{1,19}", size) and int(size) < 2**63 for size in sizes)
    if not is_whole or len(sizes) != 3 - is_dense:
        counts = "rows and columns" if is_dense else "rows, columns and entries"
        raise _fault(number, line, f"should count the {counts}, in digits, with spaces between")
    rows, columns, entries, *_ = *map(int, sizes), int(sizes[0]) * int(sizes[1])
    if symmetry != "general":
        if rows != columns:
            raise _fault(number, line, f"is not square, so the matrix cannot be {symmetry}")
        if is_dense:
            entries = rows * (rows - 1 if symmetry == "skew-symmetric" else rows + 1) // 2
    text = f"%%MatrixMarket {' '.join(words)}\n" + "%\n" * (number - 2) + f"{' '.join(sizes)}\n"
    return _Header(text, field, (rows, columns), is_dense, entries)


def _checked_body(file: TextIO, header: _Header) -> Iterator[str]:
    """Yield runs of whole lines, each of them an entry or empty."""
    cells = [] if header.is_dense else [("row number", _INDEX), ("column number", _INDEX)]
    cells += _VALUES[header.field]
    entry = r"[ \t]+".join(pattern for _, pattern in cells)
    odd_line = re.compile(rf"\n(?![ \t]*{entry}[ \t]*\n)(.*)(?=\n)")
    lines, entries = header.text.count("\n"), 0
    for text in iter(lambda: file.read(MAX_LINE_CHARACTERS), ""):
        rest = file.readline(MAX_LINE_CHARACTERS)
        if len(rest) == MAX_LINE_CHARACTERS:
            raise _fault(lines + text.count("\n") + 1, rest, "is over a million characters long")
        text = "\n" + (text + rest).removesuffix("\n") + "\n"
        pieces = odd_line.split(text)  # runs of plain entries, and the odd lines between them
        for place, piece in enumerate(pieces):
            if place % 2 == 0:
                count = piece.count("\n") - (place == len(pieces) - 1)
                lines, entries = lines + count, entries + count
            else:
                lines += 1
                plain = _tidy(lines, piece, cells, header.field)
                pieces[place], entries = f"\n{plain}", entries + bool(plain)
        if entries > header.entries:
            raise ValueError(f"the file holds more than the {header.entries:,} entries it declares")
        yield "".join(pieces)[1:]
    if entries < header.entries:
        raise ValueError(
            f"the file is cut short: it holds {entries:,} of {header.entries:,} entries"
        )


def _tidy(number: int, line: str, cells: list[tuple[str, str]], field: str) -> str:
    """Return the line without its comment, plus signs and odd spaces, or say what is wrong."""
    data = line.partition("%")[0]
    words = [word.removeprefix("+") for word in data.split()]
    if "\0" in data:
        raise _fault(number, line, "has a NUL character, so the file is damaged")
    if "," in data:
        problem = "has a comma: write decimals with a point, and separate with spaces"
        raise _fault(number, line, problem)
    if words and len(words) != len(cells):
        raise _fault(number, line, f"has {len(words)} values, but a {field} entry has {len(cells)}")
    for word, (name, pattern) in zip(words, cells, strict=False):
        if not re.fullmatch(pattern, word):
            problem = f"has {word[:30]!r} where a {name} belongs"
            if pattern != _INDEX and re.fullmatch(_REAL[1], word):
                problem += f": for fractions or exponents, change {field!r} to 'real' on line 1"
            raise _fault(number, line, problem)
    return " ".join(words)


def _fault(number: int, line: str, problem: str) -> ValueError:
    return ValueError(f"line {number} ({line.strip()[:60]!r}) {problem}")


class _Stream:
    """Pieces of text as a binary file."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._unread = memoryview(b"")

    def read(self, size: int) -> bytes:
        if not self._unread:
            self._unread = memoryview(next(self._pieces, "").encode())
        chunk, self._unread = self._unread[:size], self._unread[size:]
        return bytes(chunk)
