"""Real GFS states as belts round each hemisphere, the southern one mirrored to look like the northern."""

from collections import defaultdict
from datetime import datetime
from pathlib import Path

import eccodes
import numpy as np
import xarray as xr

LEVELS = np.r_[10, 20, 30, 50, 70, 100:901:50, 925, 950, 975, 1000].astype(float)
STEP = 2.5
# The product's 15 to 65N, and one row more each way.
LATITUDES = np.arange(12.5, 67.6, STEP)
LONGITUDES = np.arange(0, 360, STEP)
# The newest run is the only one with a finer grid and with GFS's present cloud scheme.
NEWEST_RUN = "2022-11-07"
_NEWEST_FILE = "forecast/gfs.t00z.pgrb2.1p00.f024"
_HALF_YEAR = np.timedelta64(4383, "h")
_PROFILES = ("t", "r", "u", "v", "gh", "o3mr", "clwmr", "icmr", "snmr", "tcc")
_SINGLE_LEVEL = {
    ("sp", "surface", 0): "sp",
    ("orog", "surface", 0): "orog",
    ("lsm", "surface", 0): "lsm",
    ("t", "surface", 0): "skt",
    ("cape", "surface", 0): "cape",
    ("2t", "heightAboveGround", 2): "t2m",
    ("trpp", "tropopause", 0): "p_trop_thermal",
    ("pres", "potentialVorticity", 2000): "p_2pvu",
    # ecCodes reads the sign bit of -2000 as part of the number.
    ("pres", "potentialVorticity", 2**31 + 2000): "p_minus2pvu",
}


def read_states(data: Path) -> list[xr.Dataset]:
    """Every global state on its own grid. The attribute `run` is the day on which its run began."""
    paths = [*sorted(data.glob("reference/atmos/gfs_*.nc")), data / _NEWEST_FILE]
    states = []
    for path in paths:
        is_netcdf = path.suffix == ".nc"
        state = xr.load_dataset(path).squeeze("time") if is_netcdf else _read_grib(path)
        lead = np.timedelta64(int(path.name.removesuffix(".nc")[-3:]), "h")
        run = np.datetime_as_string(state["time"].values - lead, "D")
        states.append(state.reindex(level=LEVELS).sortby("lat").assign_attrs(run=str(run)))
    return states


def hemispheres(state: xr.Dataset) -> list[xr.Dataset]:
    """Both halves as northern ones, with `tropopause` in hPa. The southern is half a year later."""
    north = state.assign(tropopause=state["p_2pvu"] / 100)
    south = state.assign(tropopause=state["p_minus2pvu"] / 100, v=-state["v"])
    south = south.assign_coords(lat=-state["lat"], time=state["time"] + _HALF_YEAR).sortby("lat")
    return [north.assign_attrs(hemisphere="north"), south.assign_attrs(hemisphere="south")]


def belt(hemisphere: xr.Dataset, random: np.random.Generator | None = None) -> xr.Dataset:
    """Columns about `STEP` apart. They are points, not means, as a scene's nodes are.

    A finer state has columns to spare, and `random` draws which are taken.
    """
    spacing = float(hemisphere["lon"][1] - hemisphere["lon"][0])
    north, east = random.uniform(0, STEP - spacing, 2) if random else (0, 0)
    taken = hemisphere.sel(lat=LATITUDES + north, lon=LONGITUDES + east, method="nearest")
    return taken.transpose("lat", "lon", "level")


def _read_grib(path: Path) -> xr.Dataset:
    profiles: dict[str, dict[float, np.ndarray]] = defaultdict(dict)
    fields = {}
    with eccodes.FileReader(path) as messages:
        for message in messages:
            name, kind, level = (message[key] for key in ("shortName", "typeOfLevel", "level"))
            is_profile = kind == "isobaricInhPa" and name in _PROFILES and level in LEVELS
            if not (is_profile or (name, kind, level) in _SINGLE_LEVEL):
                continue
            values = message["values"].reshape(message["Nj"], message["Ni"])
            if message["bitmapPresent"]:
                values[values == message["missingValue"]] = np.nan
            if is_profile:
                profiles[name][level] = values.astype(np.float32)
            else:
                fields[_SINGLE_LEVEL[name, kind, level]] = ("lat", "lon"), values.astype(np.float32)
            valid = f"{message['validityDate']}T{message['validityTime']:04}Z"
    time = np.datetime64(datetime.fromisoformat(valid).replace(tzinfo=None), "ns")
    rows, columns = values.shape
    axes = {"lat": np.linspace(90, -90, rows), "lon": np.arange(columns) * 360 / columns, "time": time}
    state = xr.Dataset(fields, axes | {"level": LEVELS})
    for name, by_level in profiles.items():
        values = np.array(list(by_level.values()))
        state[name] = xr.DataArray(values, {"level": list(map(float, by_level))}, ("level", "lat", "lon"))
    return state
