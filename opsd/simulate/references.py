"""Write simulated truth in the layouts of MERRA-2, of ERA5 from the new CDS, and of IGRA 2."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from opsd.formats.reanalysis import era5, merra2
from opsd.formats.reanalysis.catalogue import Quantity
from opsd.formats.sondes import SIMULATED_SOURCE, Sounding
from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.simulate.weather import Array, Weather, tropopause_pressure
from opsd.storage.atomic import replacing
from opsd.times import HOUR

_MERRA2_FILL = np.float32(1e15)


def write_merra2(folder: Path, day: datetime, seed: int, grid: Grid) -> Path:
    """A day's TROPPV, as GES DISC subsets it."""
    pressure = [100 * tropopause_pressure(seed, day + (hour + 0.5) * HOUR, grid) for hour in range(24)]
    described = {"long_name": "tropopause_pressure_based_on_EPV_estimate", "missing_value": _MERRA2_FILL}
    time = (
        "time",
        np.arange(0, 1440, 60, dtype=np.int32),
        {"units": f"minutes since {day:%Y-%m-%d} 00:30:00"},
    )
    dataset = xr.Dataset(
        {"TROPPV": (("time", "lat", "lon"), pressure, described | {"units": "Pa"})},
        {"time": time, **grid.coords},
        {"ShortName": merra2.COLLECTION, "VersionID": "5.12.4", "Conventions": "CF-1"},
    )
    path = folder / f"MERRA2_400.tavg1_2d_slv_Nx.{day:%Y%m%d}.nc4"
    return _write(path, dataset, _FillValue=_MERRA2_FILL, chunksizes=(1, *grid.shape))


def write_era5_vorticity(folder: Path, moment: datetime, seed: int, grid: Grid) -> Path:
    """PV that is 2 PVU at the tropopause, and grows with height from a tropospheric value."""
    levels = np.array(era5.SEARCH_LEVELS[::-1], np.float32)
    height = np.log(tropopause_pressure(seed, moment, grid) / levels[:, None, None])
    vorticity = np.maximum(era5.TROPOPAUSE_PVU + 4 * height, 0.3) * era5.PVU
    return _write_era5(folder, "pv", moment, {era5.POTENTIAL_VORTICITY: vorticity}, grid, levels.tolist())


def write_era5_profiles(folder: Path, moment: datetime, state: Weather, grid: Grid) -> list[Path]:
    """The pressure levels, and the surface pressure in a file of its own."""
    temperature, ratio = (field[: PRESSURE_LEVELS.size] for field in (state.temperature, state.mixing_ratio))
    fields = {era5.TEMPERATURE: temperature, era5.SPECIFIC_HUMIDITY: ratio / (1000 + ratio)}
    # The surface pressure comes first, so that an hour is never matched without it.
    return [
        _write_era5(folder, "sp", moment, {era5.SURFACE_PRESSURE: 100 * state.surface_pressure}, grid),
        _write_era5(folder, "tq", moment, fields, grid, PRESSURE_LEVELS.tolist()),
    ]


def write_igra(folder: Path, soundings: Iterable[Sounding]) -> list[Path]:
    """One file for each station, named for the span that it covers."""
    stations = defaultdict(list)
    for sounding in soundings:
        stations[sounding.station].append(sounding)
    paths = []
    for station, ascents in stations.items():
        paths.append(
            folder / f"{station}-data-{ascents[0].moment:%Y%m%d%H}-{ascents[-1].moment:%Y%m%d%H}.txt"
        )
        with replacing(paths[-1]) as partial:
            partial.write_text("".join(map(_igra_text, ascents)))
    return paths


def _igra_text(sounding: Sounding) -> str:
    lines = [
        f"20 -9999 {pressure * 100:6.0f} -9999 {(temperature - 273.15) * 10:5.0f} {humidity * 10:5.0f}"
        " -9999 -9999 -9999\n"
        for pressure, temperature, humidity in zip(PRESSURE_LEVELS, *sounding.profiles, strict=True)
        if np.isfinite(temperature)
    ]
    header = (
        f"#{sounding.station} {sounding.moment:%Y %m %d %H} 9999 {len(lines):4} {SIMULATED_SOURCE} {'':8} "
        f"{sounding.lat * 10_000:7.0f} {sounding.lon * 10_000:8.0f}\n"
    )
    return header + "".join(lines)


def _write_era5(
    folder: Path,
    kind: str,
    moment: datetime,
    fields: Mapping[Quantity, Array],
    grid: Grid,
    levels: Sequence[float] = (),
) -> Path:
    coords: dict[str, Any] = {
        "number": 0,
        "valid_time": ("valid_time", [int(moment.timestamp())], {"units": "seconds since 1970-01-01"}),
        "latitude": ("latitude", grid.lat[::-1], {"units": "degrees_north"}),
        "longitude": ("longitude", grid.lon, {"units": "degrees_east"}),
        "expver": "0001",
    }
    axes = ["valid_time", "latitude", "longitude"]
    if levels:
        coords["pressure_level"] = ("pressure_level", levels, {"units": "hPa"})
        axes.insert(1, "pressure_level")
    variables = {
        quantity.name: (axes, values[None, ..., ::-1, :], {"units": quantity.units[0]})
        for quantity, values in fields.items()
    }
    dataset = xr.Dataset(variables, coords, {"Conventions": "CF-1.7"})
    return _write(folder / f"era5_{kind}_{moment:%Y%m%dT%H}.nc", dataset)


def _write(path: Path, dataset: xr.Dataset, **storage: Any) -> Path:
    encoding = {name: {"zlib": True, "complevel": 1, **storage} for name in dataset}
    with replacing(path) as partial:
        dataset.assign_attrs(opsd_simulated="true").to_netcdf(partial, engine="netcdf4", encoding=encoding)
    return path
