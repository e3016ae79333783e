"""Pictures of a profiles product or scene: two maps, and the sounding at a point."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from opsd.learning.maps import nearest_cell, shade
from opsd.pipelines.profiles.infer import infer
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.science.thermodynamics import mixing_ratio_from_relative_humidity

_MAPS: dict[str, tuple[str, dict[str, Any]]] = {
    "tpw": ("Total precipitable water (mm)", {"cmap": "YlGnBu", "vmin": 0, "vmax": 70}),
    "cape": ("CAPE (J/kg)", {"cmap": "YlOrRd", "vmin": 0, "vmax": 3000}),
    "ir105": ("Brightness temperature at 10.5 um (K)", {"cmap": "Greys", "vmin": 200, "vmax": 310}),
    "wv069": ("Brightness temperature at 6.9 um (K)", {"cmap": "BrBG_r", "vmin": 210, "vmax": 270}),
}


def plot(dataset: xr.Dataset, point: tuple[float, float] | None = None) -> Figure:
    """Without a point, the sounding is that of the column with the most CAPE."""
    is_scene = "brightness_temperature" in dataset
    product = infer(dataset, None, ProfileSettings()) if is_scene else dataset
    if is_scene:
        fields = {name: dataset["brightness_temperature"].sel(channel=name) for name in ("ir105", "wv069")}
    else:
        fields = {name: product[name] for name in ("tpw", "cape")}
    most_unstable = product["cape"].fillna(-1).argmax(("lat", "lon"))
    column = nearest_cell(product, point) if point else product.isel(most_unstable)

    figure = Figure(figsize=(12, 9), layout="constrained")
    maps, sounding = figure.subfigures(2, 1, squeeze=False)[:, 0]
    for ax, (name, field) in zip(maps.subplots(1, 2), fields.items(), strict=True):
        title, style = _MAPS[name]
        mesh = shade(ax, Grid.of(dataset), field.values, title, **style)
        maps.colorbar(mesh, ax=ax, shrink=0.8, extend="both" if is_scene else "max")
        ax.plot(column["lon"], column["lat"], "o", color="black", markerfacecolor="white", clip_on=False)
    _draw_sounding(sounding, column)
    what = "scene" if is_scene else f"refinement: {product.attrs['refinement']}"
    simulated = ", simulated" if "opsd_simulated" in dataset.attrs else ""
    time = dataset["time"].dt.strftime("%Y-%m-%d %H:%M").item()
    source = "Forecast" if "forecast_run" in dataset.attrs else "GK2A"
    figure.suptitle(f"{source} profiles, {time} UTC ({what}{simulated})", fontweight="bold", parse_math=False)
    return figure


def pressure_axis(ax: Axes) -> None:
    ticks = [1000, 850, 700, 500, 400, 300, 200, 100]
    ax.set(yscale="log", ylim=(1020, 100), ylabel="Pressure (hPa)")
    ax.set_yticks(ticks, map(str, ticks))
    ax.yaxis.set_minor_locator(NullLocator())


def _draw_sounding(figure: Any, column: xr.Dataset) -> None:
    temperature, humidity = column["air_temperature"].values, column["relative_humidity"].values
    warming, moistening = (
        column[f"{name}_adjustment"].values for name in ("air_temperature", "relative_humidity")
    )
    refined = np.nan_to_num([warming, moistening]).any()
    states = {
        "unrefined": (temperature - warming, humidity - moistening, {"color": "0.35", "linestyle": "--"})
    }
    if refined:
        states["refined"] = temperature, humidity, {"color": "tab:blue"}
    labels = ["Temperature (K)", "Mixing ratio (g/kg)", "Relative humidity (%)"]
    axes = figure.subplots(1, 4 if refined else 3, sharey=True)
    for name, (kelvin, percent, style) in states.items():
        vapour = mixing_ratio_from_relative_humidity(PRESSURE_LEVELS, kelvin, percent)
        for ax, values in zip(axes, (kelvin, vapour, percent), strict=False):
            ax.plot(values, PRESSURE_LEVELS, label=name, **style)
    if refined:
        axes[3].plot(warming, PRESSURE_LEVELS, color="tab:blue")
        axes[3].axvline(0, color="0.35", linestyle="--")
        axes[3].locator_params(axis="x", nbins=4)
    for ax, label in zip(axes, [*labels, "Change in temperature (K)"], strict=False):
        ax.axhspan(1020, min(float(column["surface_pressure"]), 1020), color="tan")
        ax.set_xlabel(label)
        ax.grid(alpha=0.3)
    pressure_axis(axes[0])
    axes[0].legend()
    axes[2].set_xlim(0, 102)
    facts = f"TPW {column['tpw']:.1f} mm, CAPE {column['cape']:.0f} J/kg"
    facts += f" (unrefined {column['cape_unrefined']:.0f})" if refined else ""
    facts = facts if np.isfinite(temperature).any() else "no profile here"
    figure.suptitle(f"Sounding at {column['lat']:.2f} N {column['lon']:.2f} E: {facts}")
