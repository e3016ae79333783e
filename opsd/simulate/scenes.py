"""Simulated scenes and references made directly, with no granule in between, for training at volume."""

from collections.abc import Iterable
from datetime import datetime
from functools import lru_cache, partial
from typing import Any

import numpy as np
import xarray as xr

from opsd.contract.training import Sample
from opsd.errors import UsageError
from opsd.pipelines.profiles import prepare as profiles
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training.references import make_reference
from opsd.pipelines.tropopause import prepare as tropopause
from opsd.pipelines.tropopause.fields import grid_of
from opsd.pipelines.tropopause.settings import SURFACES, TropopauseSettings
from opsd.science.grids import Grid, profile_grid
from opsd.simulate.observations import retrieved_profiles, soundings, true_profiles
from opsd.simulate.radiances import CHANNELS, LONGITUDES, NOISE, brightness_temperatures
from opsd.simulate.waves import generator
from opsd.simulate.weather import Array, Weather, tropopause_pressure, weather
from opsd.times import format_time

_SIMULATED = {"opsd_simulated": "true"}
# A scene and its reference are loaded one after the other.
_shared_weather = lru_cache(maxsize=1)(weather)


def samples(
    pipeline: str, slots: Iterable[datetime], seed: int = 0, settings: Any = None, satellite: str = "FY-4A"
) -> list[Sample]:
    """One lazy sample for each slot. `satellite` matters to the tropopause only."""
    if pipeline == "tropopause":
        settings = settings or TropopauseSettings()
        scene = partial(_tropopause_scene, seed, settings, satellite)
        reference = partial(_tropopause_reference, seed, settings)
    elif pipeline == "profiles":
        box = settings or ProfileSettings()
        grid = profile_grid(box.south, box.north, box.west, box.east)
        scene, reference = partial(_profile_scene, seed, grid), partial(_profile_reference, seed, grid)
    else:
        raise UsageError(f"scenes are simulated for tropopause and profiles, not for {pipeline!r}")
    return [Sample(slot, partial(scene, slot), partial(reference, slot)) for slot in slots]


def _tropopause_scene(seed: int, settings: TropopauseSettings, satellite: str, slot: datetime) -> xr.Dataset:
    start, grid = settings.scan_time(slot), grid_of(settings)
    measured = _measured(weather(seed, start, grid), seed, start, grid, satellite)
    measured = measured[np.isin(CHANNELS[satellite], tropopause.CHANNELS[satellite])]
    scan = "ELA" if satellite == "GK2A" else "REGC" if settings.scan_minute else "DISK"
    scene = tropopause.make_scene(measured, start, satellite, LONGITUDES[satellite], scan, start, grid=grid)
    return scene.assign_attrs(_SIMULATED, pipeline="tropopause", slot=format_time(slot))


def _tropopause_reference(seed: int, settings: TropopauseSettings, slot: datetime) -> xr.Dataset:
    grid = grid_of(settings)
    pressure = tropopause_pressure(seed, settings.scan_time(slot), grid)
    surface = SURFACES[settings.label or "merra2"]
    variables = {"tropopause_pressure": (("lat", "lon"), pressure, {"units": "hPa"})}
    return xr.Dataset(variables, grid.coords, {"label": "simulated", "surface": surface} | _SIMULATED)


def _profile_scene(seed: int, grid: Grid, slot: datetime) -> xr.Dataset:
    state = _shared_weather(seed, slot, grid)
    fields = retrieved_profiles(state, seed, slot, grid)
    fields["brightness_temperature"] = _measured(state, seed, slot, grid, "GK2A")
    fields["cloud_mask"] = (state.cloudiness >= 0.5).astype(np.float32)
    scene = profiles.make_scene(fields, slot, grid)
    return scene.assign_attrs(_SIMULATED, pipeline="profiles", slot=format_time(slot))


def _profile_reference(seed: int, grid: Grid, slot: datetime) -> xr.Dataset:
    state = _shared_weather(seed, slot, grid)
    ascents = soundings(state, seed, slot, grid)
    reference = make_reference(true_profiles(state), state.surface_pressure.copy(), ascents, grid)
    return reference.assign_attrs(_SIMULATED)


def _measured(state: Weather, seed: int, moment: datetime, grid: Grid, satellite: str) -> Array:
    clean = brightness_temperatures(state, grid, satellite)
    return clean + NOISE * generator(seed, satellite, moment).standard_normal(clean.shape, np.float32)
