"""Draws a plan: time across, offset up."""

from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure

from mempool._planning.lifetimes import LifetimeTable
from mempool._planning.planner import Plan
from mempool._sizes import format_size

# Beyond these counts, labels and outlines hide the buffers, and vector files grow huge.
_MAX_LABELLED = 60
_MAX_OUTLINED = 3000


def draw_plan(title: str, ids: Sequence[str], table: LifetimeTable, plan: Plan) -> Figure:
    unit = format_size(plan.size).split()[1]
    scale = 1024.0 ** "BKMGTPE".index(unit[0])
    rows, left, right, begin, end = table.uses().T
    offsets = np.array(plan.offsets, np.int64)[rows]
    bottom, top = (offsets + begin) / scale, (offsets + end) / scale
    corners = np.array([(left, bottom), (right, bottom), (right, top), (left, top)])

    figure = Figure(figsize=(11, 6), dpi=130, layout="constrained")
    axes = figure.subplots()
    is_crowded = len(rows) > _MAX_OUTLINED
    boxes = PolyCollection(
        corners.transpose(2, 0, 1),  # type: ignore[arg-type]
        facecolors=matplotlib.colormaps["Set3"](rows % 12),
        edgecolors="0.3",
        linewidths=0 if is_crowded else 0.4,
        rasterized=is_crowded,
    )
    axes.add_collection(boxes)
    if len(rows) <= _MAX_LABELLED:
        for row, (x, y) in zip(rows, corners.mean(axis=0).T, strict=True):
            label = ids[row] if len(ids[row]) <= 20 else f"…{ids[row][-19:]}"
            axes.text(x, y, label, ha="center", va="center", fontsize=7, parse_math=False)
    for name, level, color, style in (
        ("plan", plan.size, "black", "-"),
        ("lower bound", plan.lower_bound, "crimson", "--"),
    ):
        axes.axhline(level / scale, color=color, linestyle=style, label=f"{name}: {level:,} bytes")
    axes.autoscale_view()
    axes.set_ylim(0, 1.04 * max(plan.size, 1) / scale)
    axes.set(xlabel="time", ylabel=f"offset ({unit})")
    axes.set_title(title, parse_math=False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
