"""The figures of an evaluation report."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray

from opsd.learning.scores import scores
from opsd.pipelines.tropopause.evaluation.tables import OURS, Skills
from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.maps import GRADIENT_LABEL, draw_tropopause, shade

_WIDTH = 10


def box_plots(skills: Skills, unit: str) -> Figure:
    figure = Figure(figsize=(_WIDTH, 1.2 + 0.35 * len(skills)), layout="constrained")
    labels = {"mae": f"MAE ({unit})", "rmse": f"RMSE ({unit})", "r": "R", "bias": f"Bias ({unit})"}
    for axes, (score, label) in zip(figure.subplots(1, 4, sharey=True), labels.items(), strict=True):
        values = [getattr(skill.by_scene, score) for skill in skills.values()]
        axes.boxplot(
            [each[np.isfinite(each)] for each in values],
            orientation="horizontal",
            manage_ticks=False,
            widths=0.6,
            showmeans=True,
            meanprops={"marker": "D", "markersize": 4},
            medianprops={"color": "red"},
            flierprops={"markersize": 2, "markeredgecolor": "0.6"},
        )
        axes.set(xlabel=label, ylim=(len(skills) + 0.5, 0.5))
        axes.set_yticks(range(1, len(skills) + 1), list(skills))
    return figure


def cell_maps(skills: Skills, score: str, label: str) -> Figure:
    """One score at each grid point, on one colour scale for all models."""
    fields = {name: getattr(skill.by_cell, score) for name, skill in skills.items()}
    reach = float(np.quantile(np.abs(np.nan_to_num(list(fields.values()))), 0.99))
    signed = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    scales: dict[str, dict[str, Any]] = {"r": {"cmap": "PuOr_r", "vmin": -1, "vmax": 1}, "bias": signed}
    colours = scales.get(score, {"cmap": "YlOrRd", "vmin": 0, "vmax": reach})
    figure, panels = _panels(len(fields), 0.62)
    for axes, (name, field) in zip(panels, fields.items(), strict=True):
        mesh = shade(axes, field, name, **colours)
    _colour_bar(figure, mesh, label, extend={"r": "neither", "bias": "both"}.get(score, "max"))
    return figure


def corridor_scatter(skills: Skills, reference: Floats) -> Figure:
    figure, panels = _panels(len(skills), 1.05)
    known = np.isfinite(reference)
    edges = np.histogram_bin_edges(reference[known], 60)
    counts = {
        name: np.histogram2d(s.corridor[known], reference[known], edges)[0] for name, s in skills.items()
    }
    norm = LogNorm(1, max(np.max(list(counts.values())), 10))
    for axes, (name, skill) in zip(panels, skills.items(), strict=True):
        mesh = axes.pcolormesh(edges, edges, counts[name], norm=norm)
        axes.plot(edges[[0, -1]], edges[[0, -1]], "k", linewidth=0.6)
        axes.set_title(f"{name}, R = {scores(skill.corridor, reference).r:.2f}", fontsize=10)
        axes.set(aspect=1, xlabel="reference (hPa/km)", ylabel="retrieved (hPa/km)")
        axes.label_outer()
    _colour_bar(figure, mesh, "cells")
    return figure


def importance_bars(increases: Mapping[str, float], channels: tuple[str, ...]) -> Figure:
    figure = Figure(figsize=(_WIDTH, 1 + 0.25 * len(increases)), layout="constrained")
    axes = figure.subplots()
    colours = ["tab:blue" if name in channels else "tab:red" for name in increases]
    axes.bar_label(axes.barh(list(increases), list(increases.values()), color=colours), fmt="%.2f", padding=3)
    axes.set(xlabel="increase in MAE when masked (hPa)")
    axes.invert_yaxis()
    return figure


def hour_maps(predicted: Floats, reference: NDArray[Any]) -> Figure:
    figure, panels = _panels(2, 0.6)
    score = scores(predicted, reference)
    draw_tropopause(panels[0], reference, "Reference")
    mesh = draw_tropopause(panels[1], predicted, f"{OURS}: MAE {score.mae:.1f} hPa, R {score.r:.2f}")
    _colour_bar(figure, mesh, GRADIENT_LABEL, extend="both")
    return figure


def _panels(count: int, height_share: float) -> tuple[Figure, list[Axes]]:
    """Up to three panels a row, with room on the right for a colour bar."""
    columns = min(count, 3)
    rows = -(-count // columns)
    height = 0.75 + rows * height_share * 8 / columns
    figure = Figure(figsize=(_WIDTH, height))
    cells = figure.add_gridspec(
        rows,
        columns,
        left=0.085,
        right=0.89,
        bottom=0.5 / height,
        top=1 - 0.3 / height,
        wspace=0.24,
        hspace=0.25,
    )
    return figure, [figure.add_subplot(cells[index]) for index in range(count)]


def _colour_bar(figure: Figure, mesh: Any, label: str, extend: str = "neither") -> None:
    figure.colorbar(mesh, figure.add_axes((0.91, 0.2, 0.012, 0.65)), label=label, extend=extend)
