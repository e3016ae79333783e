"""One AGRI scan, or the channels of one AMI scan, and a forecast to one scene."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract import intake
from opsd.contract.intake import Granule
from opsd.errors import BadInputError, Refusal
from opsd.formats.grib.fields import PRESSURE_AT_2_PVU
from opsd.imagers import agri, ami
from opsd.pipelines.forecasts import read_forecast
from opsd.pipelines.imagery import imagery_scene
from opsd.pipelines.tropopause.fields import MAX_ZENITH, PRESSURE_RANGE, grid_of, in_view, missing_cells
from opsd.pipelines.tropopause.pipeline import AGRI, AMI_CHANNELS
from opsd.pipelines.tropopause.settings import FORECAST, NO_SATELLITE, TropopauseSettings
from opsd.science.grids import Grid
from opsd.times import format_time

CHANNELS = agri.CHANNELS | {"GK2A": AMI_CHANNELS}
_MOST_IMPOSSIBLE_SHARE = 0.1


def read_input(path: Path, granule: Granule, settings: TropopauseSettings) -> xr.Dataset:
    if granule.kind == intake.FORECAST:
        return _read_forecast(path, granule, settings)
    part = _read_agri(path, granule, settings) if granule.kind == AGRI else _read_ami(path, granule, settings)
    _check_coverage(part, settings)
    return part


def assemble(
    parts: Mapping[str, xr.Dataset], previous: xr.Dataset | None, slot: datetime, settings: TropopauseSettings
) -> xr.Dataset:
    if previous is not None and previous.attrs["grid"] != grid_of(settings).name:
        previous = None
    images = {kind: part for kind, part in parts.items() if kind != intake.FORECAST}
    forecast = parts.get(intake.FORECAST, previous)
    if images:
        scene = _imagery(images, previous, slot, settings)
    else:
        scene = parts[intake.FORECAST] if previous is None else previous
    if forecast is None or FORECAST not in forecast:
        return scene
    return scene.assign({FORECAST: forecast[FORECAST].variable}).assign_attrs(
        forecast_run=forecast.attrs["forecast_run"]
    )


def _imagery(
    parts: Mapping[str, xr.Dataset], previous: xr.Dataset | None, slot: datetime, settings: TropopauseSettings
) -> xr.Dataset:
    """AGRI's one file is the whole scene. AMI's channels come one by one, and those yet to come are NaN."""
    if AGRI in parts:
        return parts[AGRI]
    grid, attrs = grid_of(settings), parts[min(parts)].attrs
    longitude, scan = attrs["sub_satellite_longitude"], attrs["scan"]
    kelvin = np.full((len(AMI_CHANNELS), *grid.shape), np.nan, np.float32)
    if previous is not None and previous.attrs["scan"] == scan:
        kelvin[:] = previous["brightness_temperature"].values
    for part in parts.values():
        kelvin[AMI_CHANNELS.index(part["channel"].item())] = part["brightness_temperature"].values[0]
    return make_scene(kelvin, settings.scan_time(slot), "GK2A", longitude, scan, grid=grid)


def make_scene(
    kelvin: NDArray[Any],
    time: datetime,
    satellite: str,
    longitude: float,
    scan: str,
    start: datetime | None = None,
    *,
    grid: Grid,
    channels: tuple[str, ...] = (),
) -> xr.Dataset:
    """A scene of brightness temperatures (channel, lat, lon), in all of the satellite's channels by default.

    Its coverage is the share of the nodes in view that have every channel.
    """
    scene = imagery_scene(
        kelvin,
        channels or CHANNELS[satellite],
        grid,
        time,
        satellite=satellite,
        longitude=longitude,
        scan=scan,
        start=start or time,
    )
    seen = in_view(grid, longitude)
    scene.attrs["coverage"] = float((seen & ~missing_cells(kelvin)).sum() / max(seen.sum(), 1))
    return scene


def _read_agri(path: Path, granule: Granule, settings: TropopauseSettings) -> xr.Dataset:
    grid = grid_of(settings)
    image = agri.read_agri(path, grid, granule.start)
    named, _, _, scan, *_ = granule.identity.split("_")
    satellite, longitude, start = (image.attrs.pop(name) for name in ("satellite", "longitude", "start"))
    if named.rstrip("-") != satellite.replace("-", ""):
        cause = f"its name says {named.rstrip('-')} but it is from {satellite}"
        raise BadInputError(Refusal.MISNAMED, f"{cause}; correct the name")
    time = settings.scan_time(granule.slot)
    return make_scene(image.values, time, satellite, longitude, scan, start, grid=grid).assign_attrs(
        image.attrs
    )


def _read_ami(path: Path, granule: Granule, settings: TropopauseSettings) -> xr.Dataset:
    grid = grid_of(settings)
    area, channel = granule.kind.split("_")
    image = ami.read_channel(path, grid, channel, granule.start)
    kelvin, longitude = image.values[None], image.attrs.pop("longitude")
    part = make_scene(kelvin, granule.start, "GK2A", longitude, area.upper(), grid=grid, channels=(channel,))
    return part.assign_attrs(image.attrs)


def _read_forecast(path: Path, granule: Granule, settings: TropopauseSettings) -> xr.Dataset:
    """A scene with the forecast, and one blank channel in place of imagery."""
    grid, time = grid_of(settings), settings.scan_time(granule.slot)
    levels = read_forecast(path, granule.start, time, [PRESSURE_AT_2_PVU], grid)[PRESSURE_AT_2_PVU]
    (pascals,) = levels.values()
    if (coverage := float(np.isfinite(pascals).mean())) < settings.min_coverage:
        cause = f"its 2-PVU surface covers {coverage:.0%} of the grid"
        raise BadInputError(Refusal.COVERAGE, f"{cause}, and min_coverage is {settings.min_coverage:.0%}")
    low, high = PRESSURE_RANGE
    if (
        np.sum((pascals < 100 * low) | (pascals > 100 * high))
        > _MOST_IMPOSSIBLE_SHARE * np.isfinite(pascals).sum()
    ):
        raise BadInputError(
            Refusal.IMPLAUSIBLE, f"much of its pressure at 2 PVU is outside {low} to {high} hPa"
        )
    blank = np.full((1, *grid.shape), np.nan)
    scene = imagery_scene(
        blank, ["ir105"], grid, time, satellite=NO_SATELLITE, longitude=0, scan="none", start=time
    )
    del scene.attrs["sub_satellite_longitude"]
    scene[FORECAST] = (
        ("lat", "lon"),
        pascals / 100,
        {"long_name": "forecast pressure at 2 PVU", "units": "hPa"},
    )
    return scene.assign_attrs(forecast_run=format_time(granule.start), coverage=coverage)


def _check_coverage(part: xr.Dataset, settings: TropopauseSettings) -> None:
    longitude = part.attrs["sub_satellite_longitude"]
    seen = in_view(grid_of(settings), longitude)
    if not seen.any():
        cause = f"from {longitude:g}E the whole box is seen at over {MAX_ZENITH} degrees from the vertical"
        raise BadInputError(Refusal.COVERAGE, f"{cause}; choose a box nearer to the satellite")
    if (coverage := part.attrs["coverage"]) < settings.min_coverage:
        shares = np.isfinite(part["brightness_temperature"].values[:, seen]).mean(axis=1)
        worst = f" in {part['channel'].values[shares.argmin()]}" if shares.min() < shares.max() else ""
        cause = f"valid pixels{worst} cover {coverage:.0%} of the grid"
        raise BadInputError(Refusal.COVERAGE, f"{cause}, and min_coverage is {settings.min_coverage:.0%}")
