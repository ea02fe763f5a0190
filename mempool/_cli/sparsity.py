"""`mempool sparsity`: measure the arrays in a file."""

import argparse
import json
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from mempool._cli.command import check_outputs, run_command
from mempool._extras import needs_extra
from mempool._files import write_files
from mempool._sparsity import SparsityAnalysis, recommend_optimizations
from mempool._sparsity.files import list_arrays
from mempool._sparsity.measure import measure
from mempool._sparsity.pattern import Pattern
from mempool._sparsity.source import read_source

Plotter = Callable[[Pattern, str], None]

# What NumPy, SciPy and the decompressors raise for a damaged or unsuitable file.
FILE_ERRORS = (
    EOFError,
    KeyError,
    MemoryError,
    OSError,
    OverflowError,
    RuntimeError,
    TypeError,
    ValueError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    zlib.error,
)


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mempool sparsity",
        description="Measure an array's zeros, and what sparse formats would save.",
    )
    parser.add_argument("file", type=Path, help="a .npy, .npz or Matrix Market file")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")
    parser.add_argument("--key", metavar="NAME", help="read only this array of a NumPy .npz")
    parser.add_argument("--plot", metavar="FILE", type=Path, help="draw to a .png, .svg or .pdf")
    return run_command(parser, argv, _run)


def _run(options: argparse.Namespace) -> int:
    check_outputs([options.plot], [options.file])
    plot = _plotter(options.plot) if options.plot else None
    try:
        analyses, several = _analyze_file(options.file, options.key, plot)
    except FILE_ERRORS as error:
        if isinstance(error, OSError) and error.filename:
            raise
        raise ValueError(f"{options.file}: {error}") from None
    if options.json:
        records = {
            name: {**analysis.to_dict(), "recommendations": recommend_optimizations(analysis)}
            for name, analysis in analyses.items()
        }
        print(json.dumps(records if several else next(iter(records.values())), indent=2))
    else:
        print("\n\n".join(_report(name, analysis) for name, analysis in analyses.items()))
    return 0


def _plotter(path: Path) -> Plotter:
    """Fails now, rather than after a long analysis, if no such picture can be made."""
    with needs_extra("sparsity"):
        from mempool._pictures import picture_format, render
        from mempool._sparsity.plot import draw_pattern
    picture_format(path)

    def plot(pattern: Pattern, title: str) -> None:
        write_files({path: render(path, lambda: draw_pattern(pattern, title))})

    return plot


def _analyze_file(
    path: Path, key: str | None, plot: Plotter | None
) -> tuple[dict[str, SparsityAnalysis], bool]:
    """Return the analyses by name, and whether several arrays were asked for."""
    loaders = list_arrays(path)
    names = ", ".join(map(repr, loaders))
    if key is not None:
        if "" in loaders:
            raise ValueError("it holds one unnamed array, so leave out --key")
        if key not in loaders:
            raise ValueError(f"it has no array named {key!r}, only {names}")
        loaders = {key: loaders[key]}
    several = len(loaders) > 1
    if plot and several:
        raise ValueError(f"choose the array to plot with --key: it holds {names}")

    analyses = {}
    for name, load in loaders.items():
        try:
            source = read_source(load())
        except (TypeError, ValueError) as error:
            if not several:
                raise
            # Archives often hold labels or settings beside their numbers.
            print(f"mempool sparsity: skipped {name!r}: {error}", file=sys.stderr)
            continue
        analyses[name] = measure(source)
        if plot:
            plot(source.pattern, f"{path.name} {name}".rstrip())
        del source  # before the next one is loaded
    if not analyses:
        raise ValueError("it holds no array of numbers")
    return analyses, several


def _report(name: str, analysis: SparsityAnalysis) -> str:
    heading = [f"{'name':12}{name}"] if name else []
    advice = [f"- {text}" for text in recommend_optimizations(analysis)]
    lines = [*heading, str(analysis), "", *(advice or ["No other format would save memory."])]
    return "\n".join(lines)
