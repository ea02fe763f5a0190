"""Tables that print to a terminal and to HTML. Whatever a program named stays text in both."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import NamedTuple

from mempool._sizes import format_size


class Figure(NamedTuple):
    """A number as it is shown, and as it sorts."""

    text: str
    value: float


class Code(NamedTuple):
    """A name, lines of code about it, and any source around it with its line numbers."""

    text: str
    details: tuple[str, ...]
    listing: tuple[tuple[int, str], ...] = ()
    line: int = 0


Cell = str | Figure | Code


def printable(text: str) -> str:
    """Spell out control characters and lone surrogates, as a string literal would."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def as_html(text: str) -> str:
    return escape(printable(text))


def format_duration(nanoseconds: int) -> str:
    for unit, scale in (("s", 10**9), ("ms", 10**6), ("us", 10**3)):
        if abs(nanoseconds) >= scale:
            return f"{nanoseconds / scale:.2f} {unit}"
    return f"{nanoseconds} ns"


def size(nbytes: int | None) -> Figure:
    return Figure("", -1) if nbytes is None else Figure(format_size(nbytes), nbytes)


def duration(nanoseconds: int | None) -> Figure:
    return (
        Figure("", -1) if nanoseconds is None else Figure(format_duration(nanoseconds), nanoseconds)
    )


def count(number: int) -> Figure:
    return Figure(f"{number:,}", number)


def share(part: float, whole: float) -> Figure:
    return Figure(f"{part / whole:.1%}", part / whole) if whole else Figure("", 0)


@dataclass(frozen=True)
class Table:
    """There is at least one row. The last column names the row, and may be of any width."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    footnote: str = ""

    def text(self) -> str:
        grid = [[printable(_text_of(cell)) for cell in row] for row in (self.columns, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)][:-1]
        margin = " " * (sum(widths) + 2 * len(widths) + 4)
        lines = [printable(self.title)]
        for texts, row in zip(grid, (self.columns, *self.rows), strict=True):
            lines.append("  ".join(["", *map(str.rjust, texts, widths), texts[-1]]))
            if isinstance(row[-1], Code):
                lines += [margin + printable(detail) for detail in row[-1].details]
        return "\n".join([*lines, f"  {self.footnote}"] if self.footnote else lines)

    def html(self) -> str:
        head = "".join(
            f"<th{'' if isinstance(cell, Figure) else _LEFT}>{as_html(name)}</th>"
            for name, cell in zip(self.columns, self.rows[0], strict=True)
        )
        body = "".join(f"<tr>{''.join(map(_html_of, row))}</tr>" for row in self.rows)
        footnote = f"<p>{as_html(self.footnote)}</p>" if self.footnote else ""
        return (
            f"<h3>{as_html(self.title)}</h3><table class='figures'><thead><tr>{head}</tr></thead>"
            f"<tbody>{body}</tbody></table>{footnote}"
        )


# Inline, since a notebook has none of the page's styles, and aligns cells to the right.
_LEFT = " style='text-align:left'"


def _text_of(cell: Cell) -> str:
    return cell if isinstance(cell, str) else cell.text


def _html_of(cell: Cell) -> str:
    if isinstance(cell, Figure):
        return f"<td data-value='{cell.value}'>{cell.text}</td>"
    if isinstance(cell, str):
        return f"<td{_LEFT}>{as_html(cell)}</td>"
    details = "".join(f"<br><code>{as_html(detail)}</code>" for detail in cell.details)
    content = as_html(cell.text) + details
    if cell.listing:
        lines = [
            (number, as_html(f"{number:>5}  {text.expandtabs()}")) for number, text in cell.listing
        ]
        listing = "\n".join(
            f"<mark>{text}</mark>" if at == cell.line else text for at, text in lines
        )
        content = f"<details><summary>{content}</summary><pre>{listing}</pre></details>"
    return f"<td{_LEFT}>{content}</td>"
