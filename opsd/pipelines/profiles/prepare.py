"""GK2A's channels and cloud mask, and a first guess of the profiles, to one scene."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.intake import FORECAST, Granule
from opsd.errors import BadInputError, Refusal
from opsd.formats.netcdf import packed
from opsd.formats.reanalysis.era5 import profiles_from
from opsd.imagers.ami import LONGITUDE, read_channel
from opsd.imagers.ami_level2 import read_cloud_mask, read_profiles
from opsd.pipelines.forecasts import read_forecast
from opsd.pipelines.imagery import imagery_scene
from opsd.pipelines.profiles.pipeline import ANCHOR, CHANNELS, CLOUD_MASK, FIELDS, PROFILES
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.science.grids import PRESSURE_LEVELS, Grid, profile_grid
from opsd.times import format_time

# Each profile's standard name, units, and 16-bit step and offset. No one step suits the mixing ratio,
# which spans four orders of magnitude.
_PROFILES = {
    "air_temperature": ("air_temperature", "K", (0.01, 250)),
    "mixing_ratio": ("humidity_mixing_ratio", "g kg-1", None),
    "relative_humidity": ("relative_humidity", "%", (0.01, 0)),
}


def read_input(path: Path, granule: Granule, settings: ProfileSettings) -> xr.Dataset:
    """Any file with a valid value on the grid is used, however little of the grid it covers."""
    grid = _grid(settings)
    if granule.kind == PROFILES:
        part = read_profiles(path, grid, granule.slot)
        part.attrs["scan"] = granule.identity.split("_")[4][:-5].upper()
        coverage = _profile_coverage(part)
    elif granule.kind == FORECAST:
        part = _read_forecast(path, granule, grid)
        coverage = _profile_coverage(part)
    else:
        if granule.kind == CLOUD_MASK:
            image = read_cloud_mask(path, grid, granule.slot)
        else:
            image = read_channel(path, grid, granule.kind, granule.slot)
        part = image.to_dataset(name=granule.kind, promote_attrs=True)
        coverage = float(np.isfinite(image.values).mean())
    if coverage == 0:
        raise BadInputError(
            Refusal.COVERAGE, f"it holds only fill or flagged values on the grid ({grid.name})"
        )
    part.attrs["coverage"] = coverage
    return part


def assemble(
    parts: Mapping[str, xr.Dataset], previous: xr.Dataset | None, slot: datetime, settings: ProfileSettings
) -> xr.Dataset:
    grid = _grid(settings)
    fields: dict[str, NDArray[Any]] = {}
    scan, run = "none", None
    if previous is not None and previous.attrs["grid"] == grid.name:
        fields = {str(name): array.values for name, array in previous.items()}
        scan, run = previous.attrs["scan"], previous.attrs.get("forecast_run")
    before = fields.get("brightness_temperature", _missing(len(CHANNELS), *grid.shape))
    fields["brightness_temperature"] = np.stack(
        [
            parts[name][name].values if name in parts else kept
            for name, kept in zip(CHANNELS, before, strict=True)
        ]
    )
    if CLOUD_MASK in parts:
        fields["cloud_mask"] = parts[CLOUD_MASK][CLOUD_MASK].values
    if ANCHOR in parts.get(FORECAST, ()):
        fields[ANCHOR] = parts[FORECAST][ANCHOR].values
    if PROFILES in parts:
        fields |= {name: parts[PROFILES][name].values for name in _PROFILES}
        scan, run = parts[PROFILES].attrs["scan"], None
    elif FORECAST in parts and scan == "none":
        fields |= {str(name): array.values for name, array in parts[FORECAST].items()}
        run = parts[FORECAST].attrs["run"]
    return make_scene(fields, slot, grid, scan, run)


def make_scene(
    fields: Mapping[str, NDArray[Any]], slot: datetime, grid: Grid, scan: str = "FD", run: str | None = None
) -> xr.Dataset:
    """A scene of arrays under the scene's own names. What is absent is NaN.

    With a `run`, the profiles are that forecast's and bring their surface pressure; otherwise they are AAP's.
    """
    kelvin = fields.get("brightness_temperature", _missing(len(CHANNELS), *grid.shape))
    scene = imagery_scene(
        kelvin, CHANNELS, grid, slot, satellite="GK2A", longitude=LONGITUDE, scan=scan, start=slot
    )
    levels = {"standard_name": "air_pressure", "units": "hPa", "positive": "down", "axis": "Z"}
    scene.coords["pressure"] = ("pressure", PRESSURE_LEVELS, levels | {"long_name": "pressure"})
    for name, (standard_name, units, packing) in _PROFILES.items():
        values = fields.get(name, _missing(PRESSURE_LEVELS.size, *grid.shape))
        attrs = {"standard_name": standard_name, "long_name": name.replace("_", " "), "units": units}
        profile = xr.DataArray(values, dims=("pressure", "lat", "lon"), name=name, attrs=attrs)
        scene[name] = packed(profile, *packing) if packing else profile.astype(np.float16).astype(np.float32)
    cloud = fields.get("cloud_mask", _missing(*grid.shape)).astype(np.float32)
    scene["cloud_mask"] = ("lat", "lon"), cloud, {"standard_name": "cloud_binary_mask", "units": "1"}
    if ANCHOR in fields:
        attrs = {"standard_name": "geopotential_height", "units": "m"}
        scene[ANCHOR] = ("lat", "lon"), fields[ANCHOR].astype(np.float32), attrs
    if run:
        attrs = {"standard_name": "surface_air_pressure", "units": "hPa"}
        scene["surface_pressure"] = ("lat", "lon"), fields["surface_pressure"].astype(np.float32), attrs
        scene.attrs |= {"first_guess": FORECAST, "forecast_run": run}
    scene.attrs["coverage"] = _profile_coverage(scene)
    return scene


def _read_forecast(path: Path, granule: Granule, grid: Grid) -> xr.Dataset:
    forecast = read_forecast(path, granule.start, granule.slot, FIELDS, grid)
    temperature, humidity, surface, height = forecast.values()
    levels = sorted(temperature.keys() & humidity.keys())
    stacks = (np.stack([field[level] for level in levels]) for field in (temperature, humidity))
    profiles = profiles_from(levels, *stacks)
    part = xr.Dataset({name: (("pressure", "lat", "lon"), values) for name, values in profiles.items()})
    part["surface_pressure"] = ("lat", "lon"), surface[0] / 100
    if height:
        part[ANCHOR] = ("lat", "lon"), height[500]
    return part.assign_attrs(run=format_time(granule.start))


def _grid(settings: ProfileSettings) -> Grid:
    return profile_grid(settings.south, settings.north, settings.west, settings.east)


def _missing(*shape: int) -> NDArray[np.float32]:
    return np.broadcast_to(np.float32(np.nan), shape)


def _profile_coverage(profiles: xr.Dataset) -> float:
    """The share of nodes with all three profiles at some level."""
    valid = np.logical_and.reduce([np.isfinite(profiles[name].values) for name in _PROFILES])
    return float(valid.any(axis=0).mean())
