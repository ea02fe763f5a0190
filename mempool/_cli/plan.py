"""`mempool plan`: packs the buffers of a CSV file or an ONNX model."""

import argparse
import contextlib
import io
import json
import sys
import time
from pathlib import Path

from mempool._cli.command import check_outputs, run_command
from mempool._extras import needs_extra
from mempool._files import FilePath, write_files
from mempool._planning.csv_file import Sheet, read_csv, write_csv
from mempool._planning.lifetimes import to_table
from mempool._planning.planner import CapacityError, MemoryAffinity, Plan, plan_table
from mempool._sizes import format_size, parse_size

PLANNED, NO_FIT = 0, 1


def main(argv: list[str]) -> int:
    return run_command(_parser(), argv, _run)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mempool plan",
        description="Pack buffers with known lifetimes into the smallest space.",
        epilog="Exit status: 0 planned, 1 no plan within the capacity, 2 bad input.",
    )
    add = parser.add_argument
    add("file", type=Path, metavar="FILE", help="a CSV of id,lower,upper,size, or a .onnx model")
    add("-o", "--output", type=Path, metavar="OUT.csv", help="write the rows with their offsets")
    add("--affinity", type=str.lower, choices=("offset", "blob"), default="offset")
    add("--capacity", metavar="SIZE", help="stop at the first plan that fits, such as 1MiB")
    add("--alignment", metavar="N", default="1", help="align every buffer to N bytes")
    add("--time-limit", type=float, default=10.0, metavar="SECONDS", help="default: 10")
    add("--threads", type=int, metavar="N", help="default: one for each core, up to 8")
    add("--seed", type=int, default=0, metavar="N", help="vary the search")
    add("--dim", action="append", default=[], metavar="NAME=N", help="fix a size in an ONNX model")
    add("--plot", type=Path, metavar="FILE", help="draw the plan, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print the result as JSON")
    return parser


def _run(options: argparse.Namespace) -> int:
    capacity = None if options.capacity is None else parse_size(options.capacity, "--capacity")
    alignment = parse_size(options.alignment, "--alignment")
    # The output repeats every column of a CSV, so it may replace that, but not a model.
    check_outputs([options.output, options.plot], [options.file] if _is_model(options.file) else [])
    if options.plot:
        with needs_extra("plot"):
            from mempool._pictures import picture_format, render
            from mempool._planning.plot import draw_plan
        picture_format(options.plot)
    sheet = _read(options)

    try:
        with contextlib.closing(_ProgressLine()) as progress:
            plan = plan_table(
                sheet.table,
                MemoryAffinity(options.affinity),
                capacity,
                options.time_limit,
                alignment=alignment,
                threads=options.threads,
                seed=options.seed,
                progress=progress.show,
                started=time.perf_counter(),
            )
    except CapacityError as error:
        if options.json:
            print(_as_json(error.plan, "impossible" if error.proved else "out of time"))
        print(f"mempool plan: {error}", file=sys.stderr)
        return NO_FIT

    contents: dict[FilePath, bytes] = {}
    if options.plot:
        contents[options.plot] = render(
            options.plot, lambda: draw_plan(options.file.name, sheet.ids, sheet.table, plan)
        )
    if options.output:
        text = io.StringIO()
        write_csv(text, sheet, plan)
        contents[options.output] = text.getvalue().encode()
    write_files(contents)
    print(_as_json(plan, "planned") if options.json else _as_summary(plan))
    return PLANNED


def _is_model(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def _read(options: argparse.Namespace) -> Sheet:
    is_model = _is_model(options.file)
    if options.dim and not is_model:
        raise ValueError("--dim applies only to .onnx models")
    dims = dict(map(_parse_dim, options.dim))
    try:
        return _read_model(options.file, dims) if is_model else read_csv(options.file)
    except ValueError as error:
        raise ValueError(f"{options.file}: {error}") from None


def _parse_dim(text: str) -> tuple[str, int]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    if not name or not value.isdecimal() or int(value) >= 2**63:
        raise ValueError(f"--dim takes a name and a whole number, such as batch=8, not {text!r}")
    return name, int(value)


def _read_model(path: Path, dims: dict[str, int]) -> Sheet:
    with needs_extra("onnx"):
        from mempool._planning.onnx_model import read_onnx
    lifetimes = read_onnx(path, dims)
    names = ("id", "lower", "upper", "size")
    columns = {name: [getattr(lifetime, name) for lifetime in lifetimes] for name in names}
    return Sheet(to_table(lifetimes), columns["id"], list(columns.items()))


class _ProgressLine:
    """Silent for a second; then one line that redraws on a terminal, or an occasional one."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._due = 1.0
        self._redraws = sys.stderr.isatty()
        self._shown = False

    def show(self, size: int, lower_bound: int) -> None:
        elapsed = time.monotonic() - self._started
        if elapsed < self._due:
            return
        self._due = elapsed + (0.2 if self._redraws else min(elapsed, 30))
        self._shown = True
        line = f"searching, {elapsed:.0f} s: {size:,} bytes, {_excess(size, lower_bound)}"
        sys.stderr.write(f"\r{line}\x1b[K" if self._redraws else f"{line}\n")
        sys.stderr.flush()

    def close(self) -> None:
        if self._shown and self._redraws:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def _excess(size: int, lower_bound: int) -> str:
    if size == lower_bound:
        return "at the lower bound"
    if lower_bound and (percent := 100 * (size - lower_bound) / lower_bound) >= 0.01:
        return f"{percent:.2f}% above the lower bound"
    return f"{format_size(size - lower_bound)} above the lower bound"


def _as_summary(plan: Plan) -> str:
    blobs = "" if plan.blob_sizes is None else f" in {len(plan.blob_sizes):,} blobs"
    return (
        f"buffers      {len(plan.offsets):,}{blobs}\n"
        f"size         {plan.size:,} bytes ({format_size(plan.size)}), "
        f"{_excess(plan.size, plan.lower_bound)}\n"
        f"lower bound  {plan.lower_bound:,} bytes\n"
        f"optimal      {'yes, proved' if plan.optimal else 'not proved'}\n"
        f"seconds      {plan.seconds:.3f}"
    )


def _as_json(plan: Plan, status: str) -> str:
    names = ("size", "lower_bound", "proved_bound", "optimal", "seconds", "affinity")
    report = {name: getattr(plan, name) for name in names}
    if plan.blob_sizes is not None:
        report["blob_sizes"] = plan.blob_sizes
    return json.dumps({"status": status, "buffers": len(plan.offsets), **report})
