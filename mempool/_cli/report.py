"""`mempool report`: say where a traced program's bytes went."""

import argparse
import io
import sys
from pathlib import Path

from mempool._tracing import Trace


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mempool report", description="Show where a traced program's bytes went."
    )
    parser.add_argument("trace", type=Path, help="from `mempool run --trace` or Trace.save")
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a page that works offline")
    parser.add_argument("--chrome", metavar="FILE", type=Path, help="write a file for Perfetto")
    parser.add_argument("--baseline", metavar="OTHER", type=Path, help="compare with this trace")
    parser.add_argument(
        "--top", metavar="N", type=int, default=8, help="rows printed per table (8)"
    )
    options = parser.parse_args(argv)
    # A name that the terminal cannot show must not cost the whole report.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _refuse_overwriting([options.trace, options.baseline], [options.html, options.chrome])
        trace = Trace.load(options.trace)
        baseline = options.baseline and Trace.load(options.baseline)
        text = trace.report(baseline, options.top)
        if options.chrome:
            trace.write_chrome(options.chrome)
        if options.html:
            trace.write_html(options.html, baseline)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    except (ImportError, ValueError) as error:
        return _fail(str(error))
    print(text)
    return 0


def _refuse_overwriting(inputs: list[Path | None], outputs: list[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
    for path in filter(None, outputs):
        if path.resolve() in taken:
            raise ValueError(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())


def _fail(message: str) -> int:
    print(f"mempool report: error: {message}", file=sys.stderr)
    return 2
