"""A picture of a station's hours: measured, rejected and filled."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from opsd.learning.scores import Z90
from opsd.pipelines.stations.variables import VARIABLES, Flag

_MEASURED, _FILLED, _REJECTED, _GAP = "#1f3b57", "#e08214", "#c51b7d", "#e6e6e6"


def plot(dataset: xr.Dataset, point: tuple[float, float] | None = None) -> Figure:
    names = [name for name in VARIABLES if name in dataset]
    height = 1.1 + 1.55 * len(names)
    figure = Figure(figsize=(12, height), dpi=110)
    figure.subplots_adjust(0.075, 0.55 / height, 0.985, 1 - 0.7 / height, hspace=0.12)
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        _panel(axes, dataset, name)
    locator = AutoDateLocator()
    panels[-1].xaxis.set(
        major_locator=locator, major_formatter=ConciseDateFormatter(locator, show_offset=False)
    )
    first, last = np.datetime_as_string(dataset["time"].values[[0, -1]] - np.timedelta64(1, "h"), "D")
    panels[-1].set_xlabel(f"end of the hour, UTC; {first} to {last}")
    figure.suptitle(dataset.attrs.get("station", ""), x=0.075, y=1 - 0.25 / height, ha="left", weight="bold")
    keys = [
        Line2D([], [], color=_MEASURED, label="measured"),
        Line2D([], [], color=_FILLED, label="filled"),
        Line2D([], [], color=_FILLED, linestyle=":", label="provisional"),
        Patch(color=_FILLED, alpha=0.25, label="90 % band"),
        Line2D(
            [], [], color=_REJECTED, marker="x", linestyle="", label="rejected (at the edge if off scale)"
        ),
        Patch(color=_GAP, label="gap"),
    ]
    figure.legend(
        handles=keys, loc="upper right", bbox_to_anchor=(0.99, 1 - 0.15 / height), ncols=6, frameon=False
    )
    return figure


def _panel(axes: Axes, dataset: xr.Dataset, name: str) -> None:
    def companion(suffix: str) -> Any:
        return dataset[name + suffix].values if name + suffix in dataset else np.full(len(values), np.nan)

    flags = np.nan_to_num(dataset[f"{name}_flag"].values if f"{name}_flag" in dataset else 0).astype(int)
    time, values, limits = dataset["time"].values, dataset[name].values, VARIABLES[name]
    filled, provisional = (
        np.broadcast_to(flags & flag.value > 0, values.shape) for flag in (Flag.FILLED, Flag.PROVISIONAL)
    )
    measured = np.where(filled, np.nan, values)
    # A line of directions would sweep the panel at each pass through north.
    is_direction = name == "WD"
    axes.plot(time, measured, color=_MEASURED, linewidth=0 if is_direction else 0.9)
    alone = is_direction | ~_widened(np.isfinite(measured), itself=False)
    axes.plot(time[alone], measured[alone], ".", color=_MEASURED, markersize=3)
    # Fills are drawn on to the measurements at their ends, so that a single hour shows.
    for hours, style in ((filled & ~provisional, "-"), (provisional, ":")):
        axes.plot(time, np.where(_widened(hours), values, np.nan), style, color=_FILLED, linewidth=1.1)
    half = Z90 * np.nan_to_num(companion("_uncertainty"))
    low, high = (np.clip(values + sign * half, *limits.accepted) for sign in (-1, 1))
    axes.fill_between(time, low, high, where=_widened(filled), color=_FILLED, alpha=0.25, linewidth=0)

    rejected = np.isfinite(companion("_observed")) & np.isnan(measured)
    marks = companion("_observed")[rejected]
    if np.isfinite(values).any():
        # A fault of 300 degrees must not flatten the weather.
        marks = marks.clip(*axes.get_ylim())
    axes.plot(time[rejected], marks, "x", color=_REJECTED, markersize=4, markeredgewidth=0.8)
    gap = np.isnan(values) & (flags & Flag.OUTSIDE_RECORD.value == 0)
    axes.fill_between(
        time,
        0,
        1,
        where=_widened(gap),
        color=_GAP,
        linewidth=0,
        zorder=0,
        transform=axes.get_xaxis_transform(),
    )
    axes.set_ylabel(f"{name} ({limits.units})")
    axes.margins(x=0.005)
    axes.spines[["top", "right"]].set_visible(False)


def _widened(mask: Any, itself: bool = True) -> Any:
    return np.convolve(mask, [1, itself, 1])[1:-1] > 0
