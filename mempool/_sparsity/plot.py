"""Draws a pattern as a grid of densities, whatever the matrix's size."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import ListedColormap, LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mempool._sparsity.pattern import Pattern

MAX_CELLS = 400


def draw_pattern(pattern: Pattern, title: str) -> Figure:
    rows, columns = pattern.shape
    if rows == 0 or columns == 0:
        raise ValueError("an array without elements has no pattern to plot")
    height, width = -(-rows // MAX_CELLS), -(-columns // MAX_CELLS)
    counts = pattern.cell_counts((height, width))
    heights = np.minimum(height, rows - np.arange(counts.shape[0]) * float(height))
    widths = np.minimum(width, columns - np.arange(counts.shape[1]) * float(width))
    density = np.ma.masked_equal(counts / np.outer(heights, widths), 0)

    figure = Figure(figsize=(7, 6), dpi=150, layout="constrained")
    axes = figure.add_subplot()
    image = axes.imshow(
        density,
        # The scale starts well above white, so that a lone non-zero shows.
        cmap=ListedColormap(colormaps["Blues"](np.linspace(0.4, 1, 256))),
        norm=LogNorm(min(density.filled(1).min(), 0.1), 1),
        interpolation="nearest",
        aspect="equal" if 1 / 4 <= rows / columns <= 4 else "auto",
        extent=(-0.5, counts.shape[1] * width - 0.5, counts.shape[0] * height - 0.5, -0.5),
    )
    axes.set(xlabel="column", ylabel="row", xlim=(-0.5, columns - 0.5), ylim=(rows - 0.5, -0.5))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(nbins=6, integer=True, min_n_ticks=1))
    axes.set_title(title, parse_math=False)
    if (height, width) != (1, 1):
        figure.colorbar(image, label=f"share of non-zeros in each {height:,} x {width:,} cell")
    return figure
