"""`mempool plan`: packs the buffers of a CSV file or the values of a model."""

import argparse
import contextlib
import io
import json
import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from mempool._cli.command import check_outputs, run_command
from mempool._extras import needs_extra
from mempool._files import FilePath, write_files
from mempool._planning.csv_file import Columns, read_csv, write_csv
from mempool._planning.lifetimes import LifetimeTable
from mempool._planning.models import ModelPlan, plan_model
from mempool._planning.models.sources import SUFFIXES, as_bytes, is_tflite
from mempool._planning.planner import CapacityError, MemoryAffinity, Plan, plan_table
from mempool._sizes import format_size, parse_size

PLANNED, NO_FIT = 0, 1
_PEAK_VALUES_SHOWN = 5


@dataclass(frozen=True)
class _Result:
    plan: Plan
    columns: Columns  # a row for each of the plan's offsets
    buffers: tuple[Sequence[str], LifetimeTable, Plan]  # what is drawn


def main(argv: list[str]) -> int:
    return run_command(_parser(), argv, _run)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mempool plan",
        description="Pack buffers with known lifetimes into the smallest space.",
        epilog="Exit status: 0 planned, 1 no plan within the capacity, 2 bad input.",
    )
    add = parser.add_argument
    add(
        "file",
        type=Path,
        metavar="FILE",
        help="CSV of id,lower,upper,size; .onnx; .pt2; or .tflite",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        help="write the offsets as CSV, the model in its new order, or a .tflite with its plan",
    )
    add("--affinity", type=str.lower, choices=("offset", "blob"), default="offset")
    add("--capacity", metavar="SIZE", help="stop at the first plan that fits, such as 1MiB")
    add("--alignment", metavar="N", default="1", help="align every buffer to N bytes")
    add("--time-limit", type=float, default=10.0, metavar="SECONDS", help="default: 10")
    add("--threads", type=int, metavar="N", help="default: one for each core, up to 8")
    add("--seed", type=int, default=0, metavar="N", help="vary the search")
    add("--plot", type=Path, metavar="FILE", help="draw the plan, as .png, .svg or .pdf")
    add("--json", action="store_true", help="print the result as JSON")
    add = parser.add_argument_group("for models").add_argument
    add("--dim", action="append", default=[], metavar="NAME=N", help="fix a symbolic dimension")
    add("--size", action="append", default=[], metavar="NAME=BYTES", help="bound a value's size")
    add(
        "--share",
        type=str.lower,
        choices=("none", "views", "in-place"),
        help="default: none, but in-place for .tflite",
    )
    add("--in-place-op", action="append", default=[], metavar="OP", help="such as Softmax")
    add(
        "--not-in-place", action="append", default=[], metavar="OP", help="keep it off its operands"
    )
    add("--reorder", action="store_true", help="run the nodes in the order with the lowest peak")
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
    saves_model = _is_model(options.file) and options.output and _is_model(options.output)
    if saves_model and options.output.suffix.lower() != options.file.suffix.lower():
        raise ValueError(f"{options.file} can be saved only as {options.file.suffix.lower()}")

    try:
        with contextlib.closing(_ProgressLine()) as progress:
            result = (_plan_model if _is_model(options.file) else _plan_csv)(
                options,
                affinity=MemoryAffinity(options.affinity),
                capacity=capacity,
                time_limit=options.time_limit,
                alignment=alignment,
                threads=options.threads,
                seed=options.seed,
                progress=progress.show,
            )
    except CapacityError as error:
        if options.json:
            print(_as_json(error.plan, "impossible" if error.proved else "out of time"))
        print(f"mempool plan: {error}", file=sys.stderr)
        return NO_FIT

    plan = result.plan
    contents: dict[FilePath, bytes] = {}
    if options.plot:
        contents[options.plot] = render(
            options.plot, lambda: draw_plan(options.file.name, *result.buffers)
        )
    if saves_model and isinstance(plan, ModelPlan) and is_tflite(options.file):
        contents[options.output] = plan.to_tflite()
        if not any(plan.savings.values()):
            note = f"no smaller plan can be used, so {options.output} needs the same arena"
            print(f"mempool plan: {note}", file=sys.stderr)
    elif saves_model and isinstance(plan, ModelPlan):
        contents[options.output] = as_bytes(plan.reordered_model(), options.file, options.output)
    elif options.output:
        text = io.StringIO()
        write_csv(text, result.columns, plan)
        contents[options.output] = text.getvalue().encode()
    write_files(contents)
    print(_as_json(plan, "planned") if options.json else _as_summary(plan))
    return PLANNED


def _is_model(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _plan_csv(options: argparse.Namespace, **search: Any) -> _Result:
    for name in ("dim", "size", "share", "in-place-op", "not-in-place", "reorder"):
        if getattr(options, name.replace("-", "_")):
            raise ValueError(f"--{name} applies only to models: .onnx, .pt2 and .tflite files")
    try:
        sheet = read_csv(options.file)
    except ValueError as error:
        raise ValueError(f"{options.file}: {error}") from None
    plan = plan_table(sheet.table, **search, started=time.perf_counter())
    return _Result(plan, sheet.columns, (sheet.ids, sheet.table, plan))


def _plan_model(options: argparse.Namespace, **search: Any) -> _Result:
    dims, sizes = dict(map(_parse_dim, options.dim)), dict(map(_parse_bound, options.size))
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", module="mempool")
        plan = plan_model(
            options.file,
            dims,
            options.share,
            options.reorder,
            sizes,
            in_place_ops=options.in_place_op,
            not_in_place=options.not_in_place,
            **search,
        )
    for note in notes:
        print(f"mempool plan: {note.message}", file=sys.stderr)
    layout = plan._layout
    names = [buffer.values[0] for buffer in layout.buffers]
    return _Result(plan, layout.columns(), (names, layout.table, layout.plan))


def _parse_dim(text: str) -> tuple[str, int]:
    name, _, value = (part.strip() for part in text.rpartition("="))
    if not name or not value.isdecimal() or int(value) >= 2**63:
        raise ValueError(f"--dim takes a name and a whole number, such as batch=8, not {text!r}")
    return name, int(value)


def _parse_bound(text: str) -> tuple[str, int]:
    name, _, size = (part.strip() for part in text.rpartition("="))
    if not name:
        raise ValueError(f"--size takes a value's name and bytes, such as boxes=4KiB, not {text!r}")
    return name, parse_size(size, f"--size {name}")


class _ProgressLine:
    """Silent for a second; then one line that redraws on a terminal, or an occasional one."""

    def __init__(self) -> None:
        self._started: float | None = None  # Reading the file does not count.
        self._due = 1.0
        self._redraws = sys.stderr.isatty()
        self._shown = False

    def show(self, size: int, lower_bound: int) -> None:
        self._started = self._started or time.monotonic()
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


def _count_buffers(plan: Plan) -> int:
    return len(plan._layout.buffers if isinstance(plan, ModelPlan) else plan.offsets)


def _as_summary(plan: Plan) -> str:
    blobs = "" if plan.blob_sizes is None else f" in {len(plan.blob_sizes):,} blobs"
    excess = _excess(plan.size, plan.lower_bound)
    rows = [
        ("buffers", f"{_count_buffers(plan):,}{blobs}"),
        ("size", f"{plan.size:,} bytes ({format_size(plan.size)}), {excess}"),
        ("lower bound", f"{plan.lower_bound:,} bytes"),
        ("optimal", "yes, proved" if plan.optimal else "not proved"),
        ("seconds", f"{plan.seconds:.3f}"),
    ]
    if isinstance(plan, ModelPlan):
        rows += [(step, f"saved {saved:,} bytes") for step, saved in plan.savings.items()]
        if plan.left_out_bytes:
            rows.append(("left out", f"{plan.left_out_bytes:,} bytes, written outside the plan"))
        if plan.order_optimal is not None:
            rows.append(("best order", "yes, proved" if plan.order_optimal else "not proved"))
        held = iter(plan.peak.items())
        lines = [f"{format_size(n):>10}  {name!r}" for name, n in islice(held, _PEAK_VALUES_SHOWN)]
        rest = [size for _, size in held]
        if rest:
            lines.append(f"{format_size(sum(rest)):>10}  in {len(rest):,} more")
        rows += [("" if place else "at the peak", line) for place, line in enumerate(lines)]
    return "\n".join(f"{label:12} {text}" for label, text in rows)


def _as_json(plan: Plan, status: str) -> str:
    names = ("size", "lower_bound", "proved_bound", "optimal", "seconds", "affinity")
    report = {name: getattr(plan, name) for name in names}
    if plan.blob_sizes is not None:
        report["blob_sizes"] = plan.blob_sizes
    if isinstance(plan, ModelPlan):
        for name in ("offsets", "sizes", "blobs"):
            column = getattr(plan, name)
            if column is not None:
                report[name] = dict(zip(plan.names, column, strict=True))
        for name in ("order", "order_optimal", "savings", "peak", "left_out_bytes"):
            report[name] = getattr(plan, name)
    return json.dumps({"status": status, "buffers": _count_buffers(plan), **report})
