"""Reads Matrix Market through SciPy, keeping from it the text that it mishandles.

SciPy's parser takes the longest number that starts a value and skips the rest of the line, so
"0,5" would silently be a zero. It crashes if the rest of that line has a NUL or never ends.
"""

import bz2
import gzip
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from mempool._extras import needs_extra

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}
CHUNK_CHARACTERS = 2**20

_COMMA = (re.compile(","), "has a comma: write decimals with a point, and separate with spaces")
_NUL = (re.compile("\0"), "has a NUL character, so the file is damaged")
_FRACTION = (re.compile(r"\.\d*[1-9]"), "has a fraction: change 'integer' to 'real' on line 1")


def load_matrix_market(path: Path) -> Any:
    with needs_extra("sparsity"):
        import scipy.io

    opener = OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        rows, columns, _, layout, field, _ = scipy.io.mminfo(_CheckedText(file, []))
        if layout == "array" and rows == 0:
            return np.zeros((0, columns))  # SciPy would divide by zero
        file.seek(0)
        faults = [_COMMA, _NUL, _FRACTION] if field == "integer" else [_COMMA, _NUL]
        return scipy.io.mmread(_CheckedText(file, faults), spmatrix=False)


class _CheckedText:
    """A binary stream of whole lines, which raises ValueError at a fault outside a comment."""

    def __init__(self, file: TextIO, faults: list[tuple[re.Pattern[str], str]]) -> None:
        self._file, self._faults = file, faults
        self._lines_before = 0
        self._unread = memoryview(b"")

    def read(self, size: int) -> bytes:
        if not self._unread:
            self._unread = memoryview(self._next_lines().encode())
        chunk, self._unread = self._unread[:size], self._unread[size:]
        return bytes(chunk)

    def _next_lines(self) -> str:
        text = self._file.read(CHUNK_CHARACTERS) + self._file.readline()
        if text and not text.endswith("\n"):
            text += "\n"
        for pattern, problem in self._faults:
            position = 0
            while match := pattern.search(text, position):
                start = text.rfind("\n", 0, match.start()) + 1
                position = text.index("\n", start)
                line = text[start:position].strip()
                if not line.startswith("%"):
                    number = self._lines_before + text.count("\n", 0, start) + 1
                    raise ValueError(f"line {number} ({line[:60]!r}) {problem}")
        self._lines_before += text.count("\n")
        return text
