"""An extracted series: its daily or monthly means, and its CSV and NetCDF forms."""

import numpy as np
import xarray as xr

from opsd import __version__
from opsd.contract.product import TIME_ATTRS
from opsd.errors import UsageError
from opsd.formats.netcdf import to_bytes
from opsd.processing.extract import FILLED_SHARE, MARKS

_UNITS = {"day": "D", "month": "M"}
_HOUR = np.timedelta64(1, "h")
_AXES = {
    "time": TIME_ATTRS | {"axis": "T"},
    "lat": {"standard_name": "latitude", "units": "degrees_north"},
    "lon": {"standard_name": "longitude", "units": "degrees_east"},
    "pressure": {"standard_name": "air_pressure", "units": "hPa", "positive": "down", "axis": "Z"},
}


def at_levels(series: xr.Dataset, levels: list[float]) -> xr.Dataset:
    if "pressure" not in series.dims:
        raise UsageError("none of these variables has levels; leave out --level")
    known = series["pressure"].values.tolist()
    if unknown := [level for level in levels if level not in known]:
        raise UsageError(
            f"there is no level {unknown[0]:g}; choose among {', '.join(f'{p:g}' for p in known)}"
        )
    return series.isel(pressure=np.isin(known, levels))


def means(series: xr.Dataset, period: str, least_coverage: float) -> xr.Dataset:
    """Over UTC days or months, each stamped with its start. A sum needs all of its hours."""
    periods = series["start"].values.astype(f"datetime64[{_UNITS[period]}]")
    starts, firsts = np.unique(periods, return_index=True)
    bounds = np.stack([starts, starts + 1], axis=1).astype("datetime64[ns]")
    hours = np.diff(bounds) / _HOUR
    result = series.isel(time=firsts).drop_vars(series.data_vars).assign_coords(time=bounds[:, 0])
    for name, array in series.items():
        if "flag_meanings" in array.attrs or str(name).endswith("_uncertainty"):
            raise UsageError(f"{name} has no meaningful mean; extract it by the hour")
        values = array.values.reshape(len(periods), -1).astype(float)
        counts = np.add.reduceat(np.isfinite(values), firsts, dtype=int)
        is_sum = array.attrs.get("cell_methods") == "time: sum"
        is_share = name in MARKS or str(name).endswith(FILLED_SHARE.format(""))
        if array.attrs.get("standard_name") == "wind_from_direction":
            vectors = np.add.reduceat(np.nan_to_num(np.exp(1j * np.radians(values))), firsts)
            found = np.angle(vectors, deg=True).round(3) % 360
        else:
            found = np.add.reduceat(np.nan_to_num(values), firsts) / (1 if is_sum else np.maximum(counts, 1))
        least = 0 if is_share else 1 if is_sum else least_coverage
        found[(counts == 0) | (counts < least * hours)] = np.nan

        shape = -1, *array.shape[1:]
        method = {} if is_sum else {"cell_methods": "time: mean"}
        result[name] = array.dims, found.reshape(shape).astype(np.float32), array.attrs | method
        if not is_share:
            described = {"long_name": f"share of the hours in which {name} has a value", "units": "1"}
            result[f"{name}_coverage"] = (
                array.dims,
                (counts / hours).reshape(shape).astype(np.float32),
                described,
            )
    return result.assign(time_bounds=(("time", "bounds"), bounds))


def to_csv(series: xr.Dataset) -> bytes:
    """A row for each time and level. Cells hold times and numbers only, so none passes for a formula."""
    table = series.drop_vars(["start", "time_bounds"], errors="ignore")
    axes = [name for name in ("time", "pressure") if name in table.dims]
    rows = table.to_dataframe(axes).reset_index()[[*axes, "lat", "lon", *table.data_vars]]
    return rows.to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%SZ", float_format="%.7g").encode()


def to_netcdf(series: xr.Dataset, title: str) -> bytes:
    file = series.drop_vars("start").copy()
    if "time_bounds" not in file and (series["start"] != series["time"]).any():
        file["time_bounds"] = ("time", "bounds"), np.stack([series["start"], series["time"]], axis=1)
    # A box that was changed may have put another node nearest.
    if all(len(np.unique(file[name])) == 1 for name in ("lat", "lon")):
        file = file.assign_coords(lat=file["lat"].values[0], lon=file["lon"].values[0])
    for name in _AXES.keys() & file.coords.keys():
        file[name].attrs = _AXES[name]
    if "time_bounds" in file:
        file["time"].attrs["bounds"] = "time_bounds"
    return to_bytes(
        file.assign_attrs(Conventions="CF-1.11", title=title, history=f"Made by opsd {__version__}")
    )
