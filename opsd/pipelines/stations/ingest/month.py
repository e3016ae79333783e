"""From the rows that count for a month to its checked hours, with the operator's last word."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.pipelines.stations.ingest import quality, radiation, wind
from opsd.pipelines.stations.ingest.clock import HOUR, Mask
from opsd.pipelines.stations.ingest.hourly import hourly_series
from opsd.pipelines.stations.ingest.rows import Rows
from opsd.pipelines.stations.ingest.series import Series
from opsd.pipelines.stations.pipeline import MARGIN_HOURS
from opsd.pipelines.stations.settings import Period, StationSettings, Withdrawal
from opsd.pipelines.stations.variables import REJECTIONS, VARIABLES, Flag
from opsd.science.thermodynamics import surface_pressure_from_elevation
from opsd.times import format_time, next_month

# The lowest and highest pressures on record, as shares of the standard atmosphere's, and their gain in a km.
_PRESSURE_SHARES, _PER_KM = (0.855, 1.075), 0.008


def checked_month(blocks: Sequence[Rows], month: datetime, settings: StationSettings) -> xr.Dataset | None:
    """None if the month itself, without its margins, has no value."""
    first, end = int(month.timestamp()), int(next_month(month).timestamp())
    start, hours = first - MARGIN_HOURS * HOUR, (end - first) // HOUR + 2 * MARGIN_HOURS
    series = hourly_series(blocks, start, hours, settings)
    if not any(np.isfinite(own.observed[MARGIN_HOURS:-MARGIN_HOURS]).any() for own in series.values()):
        return None
    _check(series, start, settings)

    withdrawals = [period for period in settings.exclude if isinstance(period, Withdrawal)]
    withdrawn = _overlapping(start + HOUR * np.arange(hours), withdrawals)
    variables: dict[str, Any] = {}
    for name in (name for name in VARIABLES if name in series):
        own = series[name]
        variables[name] = ("time", own.accepted.astype(np.float32), _attrs(name, own))
        observed = np.where(withdrawn, np.nan, own.observed.clip(-1e30, 1e30))
        variables[f"{name}_observed"] = ("time", observed.astype(np.float32))
        variables[f"{name}_flag"] = ("time", own.flags.astype(np.int32))
    variables["logged"] = (
        "time",
        np.logical_or.reduce([own.logged for own in series.values()]).astype(np.int8),
    )
    times = (start + HOUR * np.arange(1, hours + 1)).astype("datetime64[s]").astype("datetime64[ns]")
    described: dict[str, Any] = {
        "station": settings.name,
        **settings.model_dump(include={"latitude", "longitude", "elevation"}),
        "slot": format_time(month),
    }
    texts = {
        "comment": "\n".join(dict.fromkeys(problem for own in series.values() for problem in own.problems)),
        "license": settings.license,
        "operator_changes": _operator_changes(first, end, settings),
    }
    return xr.Dataset(
        variables, {"time": times}, described | {key: text for key, text in texts.items() if text}
    )


def _check(series: dict[str, Series], start: int, settings: StationSettings) -> None:
    """In this order, so that each test sees only what is sound by those before it."""
    for name, own in series.items():
        _apply_operator(name, own, start, settings)
    if "P" in series:
        share = series["P"].observed / surface_pressure_from_elevation(settings.elevation)
        low, high = np.add(_PRESSURE_SHARES, np.array([0, _PER_KM]) * settings.elevation / 1000)
        series["P"].mark(
            ((share < low) | (share > high)) & np.isfinite(series["P"].accepted), Flag.OUT_OF_RANGE
        )
    quality.check(series, ("Ta", "RH", "SWC", "Ts", "P", "LW_IN", "LW_OUT", "snow_depth"))
    if "Prec" in series:
        quality.check_gauge(series["Prec"])
    if "WS" in series:
        wind.check_anemometer(series)
    quality.check(series, ("WS",))
    if "WD" in series:
        wind.check_vane(series)
    if "SW" in series:
        radiation.check_shortwave(series, start, settings)
    if net := radiation.net_radiation(series):
        series["Rn"] = net
        _apply_operator("Rn", net, start, settings)
    quality.check(series, ("Rn",))
    for own in series.values():
        own.flags[own.flags & REJECTIONS.value == 0] &= ~Flag.ACCEPTED.value


def _apply_operator(name: str, series: Series, start: int, settings: StationSettings) -> None:
    begins = start + HOUR * np.arange(len(series.flags))

    def hours_of(periods: Sequence[Period]) -> Mask:
        return _overlapping(begins, [one for one in periods if not one.variable or name in one.variable])

    series.mark(hours_of(settings.exclude), Flag.EXCLUDED)
    low, high = VARIABLES[name].accepted
    is_possible = (series.observed >= low) & (series.observed <= high)
    series.flags &= ~Flag.ACCEPTED.value
    series.mark(
        hours_of(settings.accept) & is_possible & (series.flags & Flag.EXCLUDED.value == 0), Flag.ACCEPTED
    )


def _overlapping(begins: NDArray[np.int64], periods: Sequence[Period]) -> Mask:
    hours = np.zeros(len(begins), bool)
    for period in periods:
        hours |= (begins + HOUR > period.first) & (begins < period.last)
    return hours


def _attrs(name: str, series: Series) -> dict[str, str]:
    attrs = {"units": VARIABLES[name].units, "source_column": "; ".join(series.columns)}
    if series.assumptions:
        attrs["assumed_units"] = "; ".join(dict.fromkeys(series.assumptions))
    instant = series.instant[np.isfinite(series.observed)]
    if name != "Prec" and instant.sum() > len(instant) / 2:
        attrs["cell_methods"] = "time: point"
    return attrs


def _operator_changes(first: int, end: int, settings: StationSettings) -> str:
    changes = [
        {"kind": kind} | period.model_dump(mode="json", by_alias=True, exclude_defaults=True)
        for kind in ("exclude", "accept", "adjust")
        for period in getattr(settings, kind)
        if period.first + min(shift := 60 * getattr(period, "shift_minutes", 0), 0) < end
        and period.last + max(shift, 0) > first
    ]
    return json.dumps(changes, ensure_ascii=False) if changes else ""
