"""The figures of an evaluation report."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from opsd.learning.figures import draw_bars, draw_boxes, draw_scatter, panel_grid, panels, signed_colours
from opsd.learning.maps import shade
from opsd.learning.scores import scores
from opsd.pipelines.tropopause.evaluation.tables import OURS, Skills
from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.plot import GRADIENT_LABEL, draw_tropopause
from opsd.science.grids import Grid

_BOX_STYLE: dict[str, Any] = {
    "showmeans": True,
    "meanprops": {"marker": "D", "markersize": 4},
    "medianprops": {"color": "red"},
    "flierprops": {"markersize": 2, "markeredgecolor": "0.6"},
}


def skill_figures(skills: Skills, grid: Grid, title: str, unit: str) -> dict[str, Figure]:
    """Each score by scene and by grid point, by caption."""
    boxes, (row,) = panel_grid(1, 4, 1.2 + 0.35 * len(skills), sharey=True)
    drawn = {f"{title}: scores of each scene (red: median; diamond: mean)": boxes}
    for axes, name in zip(row, ("MAE", "RMSE", "R", "bias"), strict=True):
        score = name.lower()
        label = name if score == "r" else f"{name} ({unit})"
        by_scene = {model: getattr(skill.by_scene, score) for model, skill in skills.items()}
        by_cell = {model: getattr(skill.by_cell, score) for model, skill in skills.items()}
        draw_boxes(axes, by_scene, label, **_BOX_STYLE)
        drawn[f"{title}: {name} at each grid point"] = _cell_maps(by_cell, grid, score, label)
    return drawn


def _cell_maps(fields: Mapping[str, Floats], grid: Grid, score: str, label: str) -> Figure:
    """One score at each grid point, on one colour scale for all models."""
    signed = signed_colours(*fields.values())
    scales: dict[str, dict[str, Any]] = {"r": {"cmap": "PuOr_r", "vmin": -1, "vmax": 1}, "bias": signed}
    colours = scales.get(score, signed | {"cmap": "YlOrRd", "vmin": 0})
    figure, maps = panels(len(fields), 2.3)
    for axes, (name, field) in zip(maps, fields.items(), strict=True):
        image = shade(axes, grid, field, name, **colours)
    figure.colorbar(image, ax=maps, label=label, extend={"r": "neither", "bias": "both"}.get(score, "max"))
    return figure


def corridor_scatter(fields: Mapping[str, Floats], reference: Floats) -> Figure:
    figure, squares = panels(len(fields), 3.3)
    for axes, (name, field) in zip(squares, fields.items(), strict=True):
        draw_scatter(axes, field, reference)
        axes.set(title=name, aspect=1, xlabel="reference (hPa/km)", ylabel="retrieved (hPa/km)")
    return figure


def importance_bars(increases: Mapping[str, float], channels: tuple[str, ...]) -> Figure:
    figure, (axes,) = panels(1, 1 + 0.25 * len(increases))
    colours = ["tab:blue" if name in channels else "tab:red" for name in increases]
    draw_bars(axes, increases, "increase in MAE when masked (hPa)", color=colours)
    return figure


def hour_maps(grid: Grid, predicted: Floats, reference: Floats) -> Figure:
    figure, maps = panels(2, 3)
    score = scores(predicted, reference)
    draw_tropopause(maps[0], grid, reference, "Reference")
    image = draw_tropopause(maps[1], grid, predicted, f"{OURS}: MAE {score.mae:.1f} hPa, R {score.r:.2f}")
    figure.colorbar(image, ax=maps, label=GRADIENT_LABEL, extend="both")
    return figure
