"""Where the benchmarks put their results, and how they print them."""

from pathlib import Path

RESULTS = Path(__file__).resolve().parent / "results"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    """Print Markdown that also lines up in a terminal."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    for first, *rest in (header, rule, *rows):
        cells = [first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
