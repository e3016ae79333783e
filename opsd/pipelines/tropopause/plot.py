"""Pictures of a product and of a scene."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opsd.contract.product import has
from opsd.learning.maps import HALO, MAP_KEY, nearest_cell, shade
from opsd.learning.scores import Z90
from opsd.pipelines.tropopause.fields import Floats, meridional_gradient
from opsd.pipelines.tropopause.infer import STEEP_GRADIENT, Flag
from opsd.pipelines.tropopause.settings import NO_SATELLITE
from opsd.science.grids import Grid

GRADIENT_LABEL = "northward gradient (hPa/km)"
_DOUBTFUL = Flag.NEAR_MISSING_INPUT | Flag.SCREENED | Flag.DRIFT | Flag.CLIPPED


def plot(dataset: xr.Dataset, point: tuple[float, float] | None = None) -> Figure:
    cell = nearest_cell(dataset, point) if point else None
    is_scene = "brightness_temperature" in dataset
    figure, maps = _scene(dataset) if is_scene else _product(dataset, cell)
    if point:
        for axes in maps:
            axes.plot(point[1], point[0], "^", color="magenta", markeredgecolor="k", zorder=10)
    subject = "Brightness temperature" if is_scene else "Dynamical tropopause"
    time = dataset["time"].values.astype("datetime64[m]").item()
    has_imagery = dataset.attrs["satellite"] != NO_SATELLITE
    source = f"{dataset.attrs['satellite']} {dataset.attrs['scan']}" if has_imagery else "no imagery"
    if (main := dataset.attrs.get("estimate", "imager")) != "imager":
        source = f"{main}, {source}"
    simulated = ", SIMULATED" if dataset.attrs.get("opsd_simulated") else ""
    unverified = ", UNVERIFIED" if "verification" in dataset.attrs else ""
    figure.suptitle(
        f"{subject}, {time:%Y-%m-%d %H:%M} UTC ({source}{simulated}{unverified})", fontweight="bold"
    )
    return figure


def draw_tropopause(axes: Axes, grid: Grid, pressure: Floats, title: str) -> Any:
    """Contours of pressure over its shaded gradient, on one scale for all hours."""
    image = shade(axes, grid, meridional_gradient(pressure), title, cmap="RdBu_r", vmin=-0.6, vmax=0.6)
    _draw_contours(axes, grid, pressure, range(50, 701, 25))
    return image


def _draw_contours(axes: Axes, grid: Grid, field: Floats, values: range) -> None:
    contours = axes.contour(grid.lon, grid.lat, field, values, colors="k", linewidths=0.6)
    for label in axes.clabel(contours, fmt="%d", fontsize=8):
        label.set_path_effects(HALO)


def _product(product: xr.Dataset, cell: xr.Dataset | None) -> tuple[Figure, list[Axes]]:
    grid = Grid.of(product)
    figure = Figure(figsize=(10, 8))
    main = figure.add_axes((0.06, 0.42, 0.82, 0.5))
    level, doubt = figure.add_axes((0.06, 0.1, 0.35, 0.24)), figure.add_axes((0.55, 0.1, 0.35, 0.24))
    title = "Pressure (contours, hPa) and its gradient"
    pressure, sigma = (product[f"tropopause_pressure{end}"].values for end in ("", "_uncertainty"))
    levels = product["flight_level"].values
    meshes = {
        GRADIENT_LABEL: draw_tropopause(main, grid, pressure, title),
        "FL": shade(level, grid, levels, "Flight level", cmap="YlGnBu_r", vmin=250, vmax=550),
        "hPa": shade(doubt, grid, sigma, "Uncertainty (one sigma)", cmap="Purples", vmin=0),
    }
    for label, mesh in meshes.items():
        bar = mesh.axes.inset_axes((1.02, 0, 0.025, 1))
        figure.colorbar(mesh, bar, label=label, extend="neither" if mesh.axes is doubt else "both")
    rows, columns = np.nonzero(has(product["quality_flag"].values, _DOUBTFUL))
    main.plot(grid.lon[columns], grid.lat[rows], "kx", markersize=3, markeredgewidth=0.5)
    _draw_contours(level, grid, levels, range(100, 701, 50))
    steepness = np.nan_to_num(np.abs(product["meridional_gradient"].values))
    level.contour(grid.lon, grid.lat, steepness, [STEEP_GRADIENT], colors="red", linewidths=1)
    key = f"Crosses: flagged cells. Red: gradient of {STEEP_GRADIENT} hPa/km. {MAP_KEY}"
    notes = [f"Label: {product.attrs['label']}. {key}"]
    if cell is not None:
        notes.insert(0, _reading(cell))
    figure.text(0.5, 0.015, "\n".join(notes), ha="center", fontsize=9, parse_math=False)
    return figure, [main, level, doubt]


def _reading(cell: xr.Dataset) -> str:
    value = {name: float(variable) for name, variable in cell.variables.items() if name != "time"}
    place = f"{value['lat']:g}°N {value['lon']:g}°E"
    if np.isnan(value["tropopause_pressure"]):
        return f"{place}: no value"
    reach = Z90 * value["tropopause_pressure_uncertainty"]
    pressure = f"{value['tropopause_pressure']:.0f} ± {reach:.0f} hPa (90 %)"
    ends = [f"FL{value[name]:.0f}" for name in ("flight_level_lower", "flight_level_upper") if name in value]
    interval = f" ({' to '.join(ends)})" if ends else ""
    return f"{place}: {pressure}, FL{value['flight_level']:.0f}{interval}"


def _scene(scene: xr.Dataset) -> tuple[Figure, list[Axes]]:
    channels = scene["channel"].values
    rows = (len(channels) + 1) // 2
    figure = Figure(figsize=(10, 0.6 + 2.3 * rows))
    cells = figure.add_gridspec(
        rows, 2, left=0.06, right=0.91, bottom=0.05, top=0.91, wspace=0.35, hspace=0.3
    )
    maps = [figure.add_subplot(cells[index]) for index in range(len(channels))]
    for axes, channel, field in zip(maps, channels, scene["brightness_temperature"].values, strict=True):
        mesh = shade(axes, Grid.of(scene), field, str(channel), cmap="magma")
        figure.colorbar(mesh, axes.inset_axes((1.02, 0, 0.025, 1)), label="K")
    return figure, maps
