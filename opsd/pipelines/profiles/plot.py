"""Pictures of a profiles product or scene: two maps, and the sounding at a point."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opsd.learning.maps import MAP_KEY, nearest_cell, shade
from opsd.pipelines.profiles.infer import infer
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.skew_t import BOTTOM, TOP, ascent, draw_chart, draw_curve
from opsd.science.convection import surface_parcel
from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.science.thermodynamics import dewpoint_from_mixing_ratio, mixing_ratio_from_relative_humidity

_MAPS: dict[str, tuple[str, dict[str, Any]]] = {
    "tpw": ("Total precipitable water (mm)", {"cmap": "YlGnBu", "vmin": 0, "vmax": 70}),
    "cape": ("CAPE (J/kg)", {"cmap": "YlOrRd", "vmin": 0, "vmax": 3000}),
    "ir105": ("Brightness temperature at 10.5 um (K)", {"cmap": "Greys", "vmin": 200, "vmax": 310}),
    "wv069": ("Brightness temperature at 6.9 um (K)", {"cmap": "BrBG_r", "vmin": 210, "vmax": 270}),
}
_FACTS = {
    "cape": "CAPE {:.0f} J/kg",
    "cin": "CIN {:.0f} J/kg",
    "mucape": "Most unstable CAPE {:.0f} J/kg",
    "lifted_index": "Lifted index {:.1f} K",
    "showalter_index": "Showalter index {:.1f} K",
    "k_index": "K index {:.0f} °C",
    "tpw": "Precipitable water {:.1f} mm",
    "freezing_level": "Freezing level {:.0f} m",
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

    figure = Figure(figsize=(13, 8.5), layout="constrained")
    panels = figure.subplot_mosaic([[name, "sounding"] for name in fields])
    for name, field in fields.items():
        ax = panels[name]
        title, style = _MAPS[name]
        mesh = shade(ax, Grid.of(dataset), field.values, title, **style)
        figure.colorbar(mesh, ax=ax, shrink=0.8, extend="both" if is_scene else "max")
        ax.plot(column["lon"], column["lat"], "o", color="black", markerfacecolor="white", clip_on=False)
    _draw_sounding(panels["sounding"], column)
    figure.supxlabel(MAP_KEY, fontsize=9)
    what = "scene" if is_scene else f"refinement: {product.attrs['refinement']}"
    simulated = ", simulated" if "opsd_simulated" in dataset.attrs else ""
    time = dataset["time"].dt.strftime("%Y-%m-%d %H:%M").item()
    source = "Forecast" if "forecast_run" in dataset.attrs else "GK2A"
    figure.suptitle(f"{source} profiles, {time} UTC ({what}{simulated})", fontweight="bold", parse_math=False)
    return figure


def _draw_sounding(ax: Axes, column: xr.Dataset) -> None:
    temperature, humidity = column["air_temperature"].values, column["relative_humidity"].values
    warming, moistening = (
        column[f"{name}_adjustment"].values for name in ("air_temperature", "relative_humidity")
    )
    states: dict[str, Any] = {"": (temperature, humidity, {"linewidth": 2})}
    if np.nan_to_num([warming, moistening]).any():
        states[", unrefined"] = temperature - warming, humidity - moistening, {"linestyle": ":"}
    draw_chart(ax)
    for state, (kelvin, percent, style) in states.items():
        vapour = mixing_ratio_from_relative_humidity(PRESSURE_LEVELS, kelvin, percent)
        dewpoint = dewpoint_from_mixing_ratio(PRESSURE_LEVELS, vapour)
        draw_curve(ax, PRESSURE_LEVELS, kelvin, color="tab:red", label=f"temperature{state}", **style)
        draw_curve(ax, PRESSURE_LEVELS, dewpoint, color="tab:green", label=f"dew point{state}", **style)
    ground = float(column["surface_pressure"])
    if parcel := surface_parcel(PRESSURE_LEVELS, temperature, column["mixing_ratio"].values, ground):
        path = np.geomspace(ground, TOP, 100)
        draw_curve(ax, path, ascent(path, *parcel), color="black", linewidth=1.2, label="surface parcel")
    ax.axhspan(BOTTOM, min(ground, BOTTOM), color="tan", alpha=0.6)
    ax.legend(loc="upper right", fontsize=9)
    known = {name: text for name, text in _FACTS.items() if name in column and np.isfinite(column[name])}
    facts = "\n".join(text.format(float(column[name])) for name, text in known.items())
    facts = facts if np.isfinite(temperature).any() else "no profile here"
    box = {"facecolor": "white", "edgecolor": "0.8", "alpha": 0.9}
    ax.text(0.98, 0.83, facts, transform=ax.transAxes, va="top", ha="right", fontsize=9, bbox=box)
    ax.set_title(f"Sounding at {column['lat']:.2f} N {column['lon']:.2f} E", fontsize=10)
