"""The figures of the stations report."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opsd.learning.figures import draw_bars, draw_boxes, draw_scatter, panels
from opsd.learning.scores import Z90
from opsd.pipelines.stations.evaluation.hidden_gaps import GAPS
from opsd.pipelines.stations.variables import VARIABLES

if TYPE_CHECKING:
    from opsd.pipelines.stations.paper.fit_cascade import Selection


def _alone(hours: pd.DataFrame, name: str) -> pd.DataFrame:
    return hours[(hours["variable"] == name) & (hours["outage"] == 0)]


def _scatter(axes: Axes, hours: pd.DataFrame) -> None:
    draw_scatter(axes, hours["value"].to_numpy(float), hours["truth"].to_numpy(float))
    axes.set(xlabel="Measured", ylabel="Filled")


def _error_by_length(axes: Axes, results: Mapping[str, pd.DataFrame]) -> None:
    for k, (model, hours) in enumerate(results.items()):
        rmse = ((hours["value"] - hours["truth"]) ** 2).groupby(hours["length"]).mean() ** 0.5
        style = {"color": "black", "linewidth": 2.5} if k == 0 else {"linestyle": "--" if k < 3 else "-"}
        axes.plot(rmse.index, rmse, marker=".", label=model, **style)  # type: ignore[arg-type]
    axes.set(xscale="log", xlabel="Gap (hours)", ylabel="RMSE", ylim=(0, None))
    axes.set_xticks(list(GAPS), list(map(str, GAPS)))
    axes.minorticks_off()


def _boxes(axes: Axes, results: Mapping[str, pd.DataFrame]) -> None:
    errors = {model: (hours["value"] - hours["truth"]).to_numpy(float) for model, hours in results.items()}
    draw_boxes(axes, errors, "Filled minus measured", whis=(5, 95), showfliers=False)
    axes.axvline(0, color="grey", linewidth=0.8)


def _longest_gap(axes: Axes, hours: pd.DataFrame) -> None:
    hours = hours[hours["length"] == hours["length"].max()].drop_duplicates("time")
    start = hours["time"].iloc[0]
    hours = hours.set_index((hours["time"] - start) // pd.Timedelta("1h")).reindex(range(max(GAPS)))
    value, reach = hours["value"].to_numpy(float), Z90 * hours["sigma"].to_numpy(float)
    axes.fill_between(hours.index, value - reach, value + reach, alpha=0.25, label="90 % interval")
    axes.plot(hours.index, value, label="Filled")
    axes.plot(hours.index, hours["truth"], color="black", linewidth=0.8, label="Measured")
    axes.set(xlabel=f"Hours from {start:%Y-%m-%d %H:%M} UTC")


def _importance(axes: Axes, selection: "Selection") -> None:
    draw_bars(axes, selection.importance, "Rise in OOB RMSE when shuffled")


def _selection(axes: Axes, selection: "Selection") -> None:
    axes.plot(np.arange(len(selection.errors)) + 1, selection.errors, marker=".")
    axes.plot(len(selection.chosen), min(selection.errors), "o", color="black")
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel="Drivers, best first", ylabel="OOB RMSE")


def figures(
    results: Mapping[str, pd.DataFrame], names: Sequence[str], selections: Mapping[str, "Selection"]
) -> dict[str, Figure]:
    """By caption. The first of `results` is the model under test."""
    every = {name: {model: _alone(hours, name) for model, hours in results.items()} for name in names}
    ours = {name: next(iter(models.values())) for name, models in every.items()}
    plans: list[tuple] = [
        ("Filled against measured values, one variable missing", _scatter, ours),
        ("RMSE by gap length, one variable missing", _error_by_length, every),
        ("Errors, one variable missing: quartiles, 5th and 95th percentiles", _boxes, every),
        ("The first long artificial gap, one variable missing", _longest_gap, ours),
        ("Importance of the drivers of the paper's models", _importance, selections),
        ("Out-of-bag error as drivers are added; the dot marks the choice", _selection, selections),
    ]
    drawn = {}
    for caption, draw, by_name in plans:
        if by_name:
            figure, row = panels(len(by_name), 3.2)
            drawn[caption] = figure
            for axes, name in zip(row, by_name, strict=True):
                axes.set_title(f"{name} ({VARIABLES[name].units})")
                draw(axes, by_name[name])
            handles, labels = axes.get_legend_handles_labels()
            if labels:
                figure.legend(handles, labels, loc="outside lower center", ncols=6, frameon=False)
    return drawn
