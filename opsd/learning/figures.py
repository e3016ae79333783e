"""The parts that the figures of every evaluation report are made of."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from opsd.learning.scores import scores

_WIDTH_INCHES = 10.5


def panel_grid(rows: int, columns: int, height: float, **shared: Any) -> tuple[Figure, Any]:
    """A figure `height` inches high, and its panels by row and column."""
    figure = Figure(figsize=(_WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def panels(count: int, row_height: float) -> tuple[Figure, list[Axes]]:
    """A figure with up to three panels a row."""
    columns = min(count, 3)
    rows = -(-count // columns)
    figure, grid = panel_grid(rows, columns, rows * row_height)
    for spare in grid.flat[count:]:
        spare.remove()
    return figure, list(grid.flat[:count])


def signed_colours(*fields: Any) -> dict[str, Any]:
    """A colour scale centred on zero that a few extremes do not stretch."""
    sizes = np.abs(np.ma.masked_invalid(fields)).compressed()
    limit = (np.quantile(sizes, 0.98) if sizes.size else 0) or 1
    return {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}


def draw_boxes(axes: Axes, by_model: Mapping[str, NDArray[Any]], label: str, **style: Any) -> None:
    """A box for each model, the first at the top."""
    known = [values[np.isfinite(values)] for values in by_model.values()]
    axes.boxplot(known, orientation="horizontal", manage_ticks=False, widths=0.6, **style)
    axes.set_yticks(range(1, len(known) + 1), list(by_model))
    axes.set(xlabel=label, ylim=(len(known) + 0.5, 0.5))


def draw_bars(axes: Axes, values: Mapping[str, float], label: str, **style: Any) -> None:
    """A bar for each name, the first at the top."""
    axes.bar_label(axes.barh(list(values), list(values.values()), **style), fmt="%.3g", padding=3)
    axes.set_xlabel(label)
    axes.invert_yaxis()


def draw_scatter(axes: Axes, predicted: NDArray[Any], reference: NDArray[Any]) -> None:
    """The density of the pairs about the line of equality, and their scores."""
    known = np.isfinite(predicted) & np.isfinite(reference)
    text = "no values"
    if known.any():
        low, high = reference[known].min(), reference[known].max()
        extent = (low, high, low, high) if low < high else None
        axes.hexbin(reference[known], predicted[known], gridsize=60, bins="log", extent=extent, linewidths=0)
        axes.axline((low, low), slope=1, color="tab:red", linewidth=0.8)
        score = scores(predicted, reference)
        text = f"RMSE {score.rmse:.4g}\nMAE {score.mae:.4g}\nbias {score.bias:+.3g}\n"
        text += f"R {score.r:.3f}\nR² {score.r2:.3f}"
    axes.text(0.04, 0.96, text, transform=axes.transAxes, va="top", fontsize=9)
