"""Pictures of a product and of a scene."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from opsd.errors import UsageError
from opsd.pipelines.tropopause.fields import GRID
from opsd.pipelines.tropopause.infer import Flag, has
from opsd.pipelines.tropopause.maps import GRADIENT_LABEL, OUTLINE_METRES, draw_tropopause, shade
from opsd.pipelines.tropopause.model.estimator import INTERVAL_90

_DOUBTFUL = Flag.NEAR_MISSING_INPUT | Flag.SCREENED | Flag.DRIFT | Flag.CLIPPED


def plot(dataset: xr.Dataset, point: tuple[float, float] | None = None) -> Figure:
    if point and not (GRID.lat[0] <= point[0] <= GRID.lat[-1] and GRID.lon[0] <= point[1] <= GRID.lon[-1]):
        raise UsageError(f"{point[0]:g}N {point[1]:g}E is outside {GRID.name}; give a point within it")
    is_scene = "brightness_temperature" in dataset
    figure, maps = _scene(dataset) if is_scene else _product(dataset, point)
    if point:
        for axes in maps:
            axes.plot(point[1], point[0], "^", color="magenta", markeredgecolor="k")
    subject = "Brightness temperature" if is_scene else "Dynamical tropopause"
    time = dataset["time"].values.astype("datetime64[m]").item()
    source = f"{dataset.attrs['satellite']} {dataset.attrs['scan']}"
    simulated = ", SIMULATED" if dataset.attrs.get("opsd_simulated") else ""
    figure.suptitle(f"{subject}, {time:%Y-%m-%d %H:%M} UTC ({source}{simulated})", fontweight="bold")
    return figure


def _product(product: xr.Dataset, point: tuple[float, float] | None) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, 8))
    main = figure.add_axes((0.06, 0.42, 0.82, 0.5))
    level, doubt = figure.add_axes((0.06, 0.1, 0.35, 0.24)), figure.add_axes((0.55, 0.1, 0.35, 0.24))
    title = "Pressure (contours, hPa) and its gradient"
    meshes = {
        GRADIENT_LABEL: draw_tropopause(main, product["tropopause_pressure"].values, title),
        "FL": shade(
            level, product["flight_level"].values, "Flight level", cmap="cividis", vmin=250, vmax=550
        ),
        "hPa": shade(
            doubt,
            product["tropopause_pressure_uncertainty"].values,
            "Uncertainty (one sigma)",
            cmap="Purples",
            vmin=0,
        ),
    }
    for label, mesh in meshes.items():
        bar = mesh.axes.inset_axes((1.02, 0, 0.025, 1))
        figure.colorbar(mesh, bar, label=label, extend="neither" if mesh.axes is doubt else "both")
    rows, columns = np.nonzero(has(product["quality_flag"].values, _DOUBTFUL))
    main.plot(GRID.lon[columns], GRID.lat[rows], "kx", markersize=3, markeredgewidth=0.5)
    notes = [
        f"Label: {product.attrs['label']}. Green: the Plateau at {OUTLINE_METRES} m. "
        "Crosses: flagged cells. Grey: no value."
    ]
    if point:
        notes.insert(0, _reading(product.sel(lat=point[0], lon=point[1], method="nearest")))
    figure.text(0.5, 0.015, "\n".join(notes), ha="center", fontsize=9, parse_math=False)
    return figure, [main, level, doubt]


def _reading(cell: xr.Dataset) -> str:
    value = {name: float(variable) for name, variable in cell.variables.items() if name != "time"}
    place = f"{value['lat']:g}°N {value['lon']:g}°E"
    if np.isnan(value["tropopause_pressure"]):
        return f"{place}: no value"
    reach = INTERVAL_90 * value["tropopause_pressure_uncertainty"]
    return (
        f"{place}: {value['tropopause_pressure']:.0f} ± {reach:.0f} hPa (90 %), FL{value['flight_level']:.0f}"
    )


def _scene(scene: xr.Dataset) -> tuple[Figure, list[Axes]]:
    channels = scene["channel"].values
    rows = (len(channels) + 1) // 2
    figure = Figure(figsize=(10, 0.6 + 2.3 * rows))
    cells = figure.add_gridspec(
        rows, 2, left=0.06, right=0.91, bottom=0.05, top=0.91, wspace=0.35, hspace=0.3
    )
    maps = [figure.add_subplot(cells[index]) for index in range(len(channels))]
    for axes, channel, field in zip(maps, channels, scene["brightness_temperature"].values, strict=True):
        mesh = shade(axes, field, str(channel), cmap="magma")
        figure.colorbar(mesh, axes.inset_axes((1.02, 0, 0.025, 1)), label="K")
    return figure, maps
