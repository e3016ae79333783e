"""The reference for each hour's profiles: ERA5 or another analysis, with the radiosondes of that hour."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np
import structlog
import xarray as xr
from numpy.typing import NDArray

from opsd.formats.grib.fields import STANDARD_LEVELS
from opsd.formats.reanalysis import era5
from opsd.formats.reanalysis.catalogue import Catalogue, Record, levels_of, read_field
from opsd.formats.sondes import Sounding, read_soundings
from opsd.formats.survey import survey
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.science.grids import PRESSURE_LEVELS, Grid, profile_grid
from opsd.science.thermodynamics import mixing_ratio_from_relative_humidity

_QUANTITIES = (era5.TEMPERATURE, era5.SPECIFIC_HUMIDITY, era5.SURFACE_PRESSURE)


def match(
    files: Sequence[Path], slots: Iterable[datetime], settings: ProfileSettings
) -> dict[datetime, Callable[[], xr.Dataset]]:
    """A loader for each slot with `t` and `q` on enough levels. Real files win over simulated ones."""
    grid = profile_grid(settings.south, settings.north, settings.west, settings.east)
    catalogue = Catalogue(files, _QUANTITIES, grid)
    found, incomplete = {}, set()
    for slot in slots:
        for simulated in (False, True):
            t, q, sp = (catalogue.find(quantity, slot, simulated) for quantity in _QUANTITIES)
            if profiles := _one_analysis(t, q):
                # Its own ground first.
                sp.sort(key=lambda record: record.path.parent != profiles[0][0].path.parent)
                found[slot] = *profiles, sp, simulated
                break
            incomplete |= {record.path for record in t + q}
    for path in sorted(incomplete):
        cause = "some of its hours lack t or q on one of the 27 levels from 1000 to 100 hPa"
        structlog.get_logger().warning("reference_incomplete", file=str(path), cause=cause)
    if not found:
        return {}
    launches = _launches(files, range(min(found).year, max(found).year + 1), grid)
    return {
        slot: partial(_load, t, q, sp, list(launches[slot, simulated].values()), grid, simulated)
        for slot, (t, q, sp, simulated) in found.items()
    }


def _one_analysis(t: list[Record], q: list[Record]) -> tuple[list[Record], list[Record]] | None:
    """ERA5 on all 27 levels; else a model's GRIB, which has fewer. The two are never mixed in a column."""
    needed = set(PRESSURE_LEVELS.tolist())

    def is_coarse(record: Record) -> bool:
        return bool(record.messages) and set(STANDARD_LEVELS) <= record.levels and not needed <= record.levels

    fine_t, fine_q = ([record for record in records if not is_coarse(record)] for records in (t, q))
    if needed <= levels_of(fine_t) & levels_of(fine_q):
        return fine_t, fine_q
    coarse_t, coarse_q = (list(filter(is_coarse, records))[:1] for records in (t, q))
    return (coarse_t, coarse_q) if coarse_t and coarse_q else None


def make_reference(
    profiles: Mapping[str, NDArray[np.float32]],
    surface_pressure: NDArray[np.float32] | None,
    soundings: Sequence[Sounding],
    grid: Grid,
) -> xr.Dataset:
    variables: dict[str, tuple] = {
        name: (("pressure", "lat", "lon"), field) for name, field in profiles.items()
    }
    coords: dict[str, tuple] = {"pressure": ("pressure", PRESSURE_LEVELS, {"units": "hPa"}), **grid.coords}
    if surface_pressure is not None:
        variables["surface_pressure"] = ("lat", "lon"), surface_pressure, {"units": "hPa"}
    if soundings:
        soundings = sorted(soundings, key=lambda sounding: sounding.station)
        temperature, humidity = np.stack([sounding.profiles for sounding in soundings], axis=1)
        mixing_ratio = mixing_ratio_from_relative_humidity(
            PRESSURE_LEVELS.astype(np.float32), temperature, humidity
        )
        variables["sonde_air_temperature"] = ("sonde", "pressure"), temperature
        variables["sonde_mixing_ratio"] = ("sonde", "pressure"), mixing_ratio
        variables["sonde_relative_humidity"] = ("sonde", "pressure"), humidity
        coords["sonde_id"] = "sonde", [sounding.station for sounding in soundings]
        coords["sonde_lat"] = "sonde", [sounding.lat for sounding in soundings]
        coords["sonde_lon"] = "sonde", [sounding.lon for sounding in soundings]
    return xr.Dataset(variables, coords)


def _launches(
    files: Sequence[Path], years: range, grid: Grid
) -> dict[tuple[datetime, bool], dict[str, Sounding]]:
    """By hour and site, so that an ascent in two files counts once."""
    launches: dict[tuple[datetime, bool], dict[str, Sounding]] = defaultdict(dict)
    for sounding in survey(files, read_soundings, years):
        if grid.lat[0] <= sounding.lat <= grid.lat[-1] and grid.lon[0] <= sounding.lon <= grid.lon[-1]:
            launches[sounding.moment, sounding.simulated].setdefault(sounding.site, sounding)
    return launches


def _load(
    t: Sequence[Record],
    q: Sequence[Record],
    sp: Sequence[Record],
    soundings: Sequence[Sounding],
    grid: Grid,
    simulated: bool,
) -> xr.Dataset:
    surface_pressure = read_field(sp, grid) / np.float32(100) if sp else None
    reference = make_reference(era5.read_profiles(t, q, grid), surface_pressure, soundings, grid)
    return reference.assign_attrs({"opsd_simulated": "true"} if simulated else {})
