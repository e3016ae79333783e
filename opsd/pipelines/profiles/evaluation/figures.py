"""The figures of the evaluation report."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import binned_statistic_2d

from opsd.learning.figures import draw_boxes, draw_scatter, panel_grid, signed_colours
from opsd.learning.maps import draw_map
from opsd.pipelines.profiles.columns import FEATURES, SHAPE, SURFACE_FEATURES
from opsd.pipelines.profiles.evaluation.held_out import DERIVED, SYMBOLS, Trial
from opsd.pipelines.profiles.skew_t import pressure_axis
from opsd.pipelines.profiles.training.matchups import MIN_CAPE
from opsd.science.grids import PRESSURE_LEVELS

_COLOURS = {"unrefined": "0.35", "LightGBM": "tab:blue", "network": "tab:orange", "ERA5": "tab:green"}
_STATION_LEVEL = 925
_MOST_MAP_CELLS = 27
_NODE_STEP = 0.25


def figures(
    analysis: Trial, soundings: Trial | None, shap: NDArray[Any] | None
) -> Iterator[tuple[str, Figure]]:
    yield "Bias and RMSE against ERA5, by level", _vertical(analysis)
    yield "RMSE of each held-out day against ERA5: median, quartiles and range", _daily(analysis)
    yield (
        "Errors against ERA5 by local solar hour and level",
        _by_level(analysis, "local solar hour", range(24)),
    )
    yield f"TPW and CAPE (over {MIN_CAPE} J/kg) as published, against ERA5", _scatter(analysis)
    yield "Where TPW and CAPE err against ERA5", _error_maps(analysis)
    if soundings is not None:
        yield "Bias and RMSE against radiosondes, by level", _vertical(soundings)
        yield (
            "Errors against radiosondes by month and level",
            _by_level(soundings, "calendar month", range(1, 13)),
        )
        yield f"Change in RMSE at each radiosonde station at {_STATION_LEVEL} hPa", _stations(soundings)
    if shap is not None:
        yield (
            "LightGBM's use of each input besides the profile: share of the mean absolute SHAP value",
            _shap(shap),
        )


def _vertical(trial: Trial) -> Figure:
    figure, axes = panel_grid(2, 3, 7, sharey=True)
    for result in trial.results:
        score = trial.score(result, axis=2)
        for row, name, values in zip(axes, ("bias", "RMSE"), (score.bias, score.rmse), strict=True):
            for ax, symbol, profile in zip(row, SYMBOLS, values, strict=True):
                ax.plot(profile, PRESSURE_LEVELS, color=_COLOURS[result], label=result)
                ax.set_xlabel(f"{symbol} {name}")
    for ax in axes.flat:
        ax.axvline(0, color="0.6", linewidth=0.8)
        ax.grid(alpha=0.3)
    for ax in axes[:, 0]:
        pressure_axis(ax)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def _daily(trial: Trial) -> Figure:
    figure, axes = panel_grid(1, 3, 2.5, sharey=True)
    rmse = np.array(
        [[trial.score(name, day).rmse for _, day in trial.groups("day")] for name in trial.results]
    )
    for ax, symbol, values in zip(axes[0], SYMBOLS, rmse.transpose(2, 0, 1), strict=True):
        draw_boxes(ax, dict(zip(trial.results, values, strict=True)), f"{symbol} RMSE", whis=(0, 100))
    return figure


def _by_level(trial: Trial, key: str, labels: range) -> Figure:
    fields = np.empty((3, *SHAPE, len(labels)))
    for index, label in enumerate(labels):
        before, after = (
            trial.score(name, trial.keys[key] == label, axis=2) for name in ("unrefined", trial.model)
        )
        fields[..., index] = before.bias, after.bias, after.rmse - before.rmse
    titles = ("bias, unrefined", f"bias, {trial.model}", "change in RMSE")
    figure, axes = panel_grid(3, 3, 8.5, sharex=True, sharey=True)
    for row, variable in np.ndindex(axes.shape):
        ax = axes[row, variable]
        scale = signed_colours(fields[2, variable]) if row == 2 else signed_colours(*fields[:2, variable])
        figure.colorbar(ax.pcolormesh(labels, PRESSURE_LEVELS, fields[row, variable], **scale), ax=ax)
        ax.set(title=f"{SYMBOLS[variable]} {titles[row]}", xlabel=key.capitalize(), facecolor="0.85")
        pressure_axis(ax)
        ax.label_outer()
    return figure


def _scatter(trial: Trial) -> Figure:
    figure, axes = panel_grid(2, len(trial.results), 7, sharex="row", sharey="row")
    for row, (key, (reference, results)) in zip(axes, trial.derived.items(), strict=True):
        for ax, (name, values) in zip(row, results.items(), strict=True):
            draw_scatter(ax, values, reference)
            ax.set(title=name, xlabel=f"ERA5 {DERIVED[key]}", ylabel=f"Published {DERIVED[key]}")
    return figure


def _cell_edges(*axes: NDArray[Any]) -> list[NDArray[Any]]:
    """Square cells of whole nodes, so that none is empty for lying between two."""
    step = _NODE_STEP * (max(map(np.ptp, axes)) / _NODE_STEP // _MOST_MAP_CELLS + 1)
    return [np.arange(axis.min() - _NODE_STEP / 2, axis.max() + step, step) for axis in axes]


def _span(degrees: NDArray[Any], margin: float = 0) -> tuple[float, float]:
    return float(degrees.min() - margin), float(degrees.max() + margin)


def _error_maps(trial: Trial) -> Figure:
    figure, axes = panel_grid(2, 3, 5.6, sharex=True, sharey=True)
    found = trial.matchups
    edges = _cell_edges(found.lat, found.lon)
    for row, (key, (reference, results)) in zip(axes, trial.derived.items(), strict=True):
        errors = np.array([results[name] - reference for name in ("unrefined", trial.model)])
        known = np.isfinite(errors).all(axis=0)
        terms = [known, *np.where(known, np.r_[errors, errors**2], 0)]
        count, *sums = binned_statistic_2d(found.lat, found.lon, terms, "sum", edges).statistic
        before, after, square_before, square_after = sums / np.where(count > 0, count, np.nan)
        change = np.sqrt(square_after) - np.sqrt(square_before)
        panels = {"bias, unrefined": before, f"bias, {trial.model}": after, "change in RMSE": change}
        for ax, (title, field) in zip(row, panels.items(), strict=True):
            scale = signed_colours(change) if field is change else signed_colours(before, after)
            figure.colorbar(ax.pcolormesh(edges[1], edges[0], field, **scale), ax=ax, shrink=0.8)
            draw_map(ax, _span(edges[0]), _span(edges[1]), f"{DERIVED[key]} {title}")
            ax.label_outer()
    return figure


def _stations(trial: Trial) -> Figure:
    figure, axes = panel_grid(1, 3, 3.2, sharey=True)
    found, level = trial.matchups, PRESSURE_LEVELS == _STATION_LEVEL
    stations = [where for _, where in trial.groups("station")]
    changes = [
        trial.score(trial.model, s, level).rmse - trial.score("unrefined", s, level).rmse for s in stations
    ]
    first = [where.argmax() for where in stations]
    for ax, symbol, change in zip(axes[0], SYMBOLS, np.transpose(changes), strict=True):
        dots = ax.scatter(
            found.lon[first], found.lat[first], c=change, edgecolors="0.2", zorder=3, **signed_colours(change)
        )
        figure.colorbar(dots, ax=ax, shrink=0.8)
        draw_map(ax, _span(found.lat, 1), _span(found.lon, 1), f"{symbol}, {trial.model} minus unrefined")
        ax.label_outer()
    return figure


def _shap(shap: NDArray[Any]) -> Figure:
    figure, axes = panel_grid(1, 3, 5.5, sharey=True)
    others = shap[..., FEATURES.index(SURFACE_FEATURES[0]) :]
    shares = 100 * others / others.sum(axis=-1, keepdims=True).clip(min=1e-30)
    for ax, symbol, values in zip(axes[0], SYMBOLS, shares, strict=True):
        mesh = ax.pcolormesh(
            range(len(SURFACE_FEATURES)), PRESSURE_LEVELS, values, vmin=0, vmax=50, cmap="Blues"
        )
        ax.set_xticks(range(len(SURFACE_FEATURES)), SURFACE_FEATURES, rotation=90)
        ax.set(title=symbol, facecolor="0.85")
    pressure_axis(axes[0, 0])
    figure.colorbar(mesh, ax=axes, label="Share at the level (%)", extend="max")
    return figure
