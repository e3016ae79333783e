"""The forecast at a station's point, kept in the store as an hourly series with one file for each month."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import groupby
from pathlib import Path

import numpy as np
import xarray as xr

from opsd.contract.forecasts import identify_forecast
from opsd.errors import StoreError
from opsd.formats.grib.fields import AT_POINTS
from opsd.formats.netcdf import from_bytes, to_bytes
from opsd.pipelines.forecasts import read_forecast
from opsd.providers.hourly import HourlyDownloads
from opsd.science.grids import regular_grid
from opsd.series import Series
from opsd.settings.base import PointSettings
from opsd.storage.store import Store
from opsd.times import floor_month


def read_month(store: Store, series: Series, month: datetime) -> xr.Dataset | None:
    data = store.get(_key(series, month))
    return None if data is None else from_bytes(data)


def extend(
    store: Store,
    series: Series,
    settings: PointSettings,
    feeds: Sequence[HourlyDownloads],
    hours: Collection[datetime],
) -> None:
    """Add the hours that the series lacks, from the first feed that has them; then raise any trouble."""
    for month, its_hours in groupby(sorted(hours, reverse=True), floor_month):
        held = read_month(store, series, month)
        lacking = {hour for hour in its_hours if held is None or _stamp(hour) not in held["time"].values}
        rows = []
        for feed in feeds:
            for entry in feed.entries(set(lacking)):
                if (granule := identify_forecast(entry.name)) and not granule.rank:
                    rows.append(_row(Path(entry.url), granule.start, granule.slot, settings))
                    lacking.discard(granule.slot)
        if rows:
            joined = xr.concat(rows if held is None else [held, *rows], "time").sortby("time")
            store.put(_key(series, month), to_bytes(joined))
    if problem := next(filter(None, (feed.problem for feed in feeds)), None):
        raise StoreError(problem)


def _row(path: Path, run: datetime, hour: datetime, settings: PointSettings) -> xr.Dataset:
    lat, lon = settings.latitude, settings.longitude
    forecast = read_forecast(path, run, hour, list(AT_POINTS), regular_grid(lat, lat, lon, lon, 1, 1))
    variables = {
        name: ("time", forecast[field][field.levels[0]].ravel(), {"long_name": field.meaning, "units": units})
        for field, (name, units) in AT_POINTS.items()
    }
    # A station's position may be corrected later.
    place = {"latitude": ("time", [lat]), "longitude": ("time", [lon]), "run": ("time", [_stamp(run)])}
    return xr.Dataset({**variables, **place}, {"time": [_stamp(hour)]})


def _stamp(moment: datetime) -> np.datetime64:
    return np.datetime64(moment.replace(tzinfo=None), "ns")


def _key(series: Series, month: datetime) -> str:
    return f"forecasts/{series.name}/{month:%Y%m}.nc"
