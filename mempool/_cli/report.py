"""`mempool report`: say where a traced program's bytes went."""

import argparse
import json
from pathlib import Path

from mempool._cli.command import check_outputs, run_command
from mempool._trace_files import trace_path
from mempool._tracing import Trace
from mempool._tracing.figures import as_json
from mempool._tracing.growth import Window


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="mempool report", description="Show where a traced program's bytes went."
    )
    parser.add_argument(
        "trace",
        type=Path,
        help="from `mempool run --trace` or Trace.save; its workers' traces are read with it",
    )
    parser.add_argument("--html", metavar="FILE", type=Path, help="write a page that works offline")
    parser.add_argument("--chrome", metavar="FILE", type=Path, help="write a file for Perfetto")
    parser.add_argument("--json", action="store_true", help="print the main figures as JSON")
    parser.add_argument("--baseline", metavar="OTHER", type=Path, help="compare with this trace")
    parser.add_argument(
        "--from", dest="start", metavar="SECONDS", type=float, help="list what grew after this time"
    )
    parser.add_argument(
        "--to", dest="end", metavar="SECONDS", type=float, help="list what grew before this time"
    )
    parser.add_argument(
        "--top", metavar="N", type=int, default=8, help="rows printed per table (8)"
    )
    return run_command(parser, argv, _run)


def _run(options: argparse.Namespace) -> int:
    # A run that was killed has no page, but its trace lies where the page would be.
    beside = Path(trace_path(str(options.trace)))
    if beside.exists():
        options.trace = beside
    check_outputs([options.html, options.chrome], [options.trace, options.baseline])
    trace = Trace.load(options.trace)
    baseline = options.baseline and Trace.load(options.baseline)
    if options.json:
        text = json.dumps(as_json(trace._run, Window(options.start, options.end)), indent=2)
    else:
        text = trace.report(baseline, options.top, start=options.start, end=options.end)
    if options.html:  # First, since it may lack its extra.
        trace.write_html(options.html, baseline, start=options.start, end=options.end)
    if options.chrome:
        trace.write_chrome(options.chrome)
    print(text)
    return 0
