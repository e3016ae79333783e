"""A station's month scenes as one series."""

from collections.abc import Iterable
from datetime import datetime

import xarray as xr

from opsd.times import HOUR, next_month


def join_months(months: Iterable[tuple[datetime, xr.Dataset]]) -> xr.Dataset:
    """Their margins are left out."""
    pieces = [
        scene.sel(time=slice((month + HOUR).replace(tzinfo=None), next_month(month).replace(tzinfo=None)))
        for month, scene in months
    ]
    return xr.concat(pieces, "time", data_vars="minimal", coords="minimal", compat="override", join="outer")
