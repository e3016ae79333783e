"""A month of checked hours to the product: gaps filled, flagged and described."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.errors import BadProductError
from opsd.pipelines.stations.ingest.quality import runs
from opsd.pipelines.stations.pipeline import MARGIN_HOURS
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import COVARIATES, TARGETS, VARIABLES, Flag
from opsd.registry.bundle import Bundle

_MONTH = slice(MARGIN_HOURS, -MARGIN_HOURS)
_STATE = int(Flag.FILLED | Flag.GAP)
_FLAG_ATTRS = {
    "standard_name": "status_flag",
    "flag_values": np.array([0, *Flag], np.int16),
    "flag_masks": np.array([_STATE, *(_STATE if flag & _STATE else flag for flag in Flag)], np.int16),
    "flag_meanings": " ".join(["measured", *(str(flag.name).lower() for flag in Flag)]),
}


def load_model(bundle: Bundle) -> Any:
    from opsd.pipelines.stations.filling.filler import load_filler

    return load_filler(bundle)


def infer(scene: xr.Dataset, model: Any | None, settings: StationSettings) -> xr.Dataset:
    values = {name: scene.variables[name].values for name in TARGETS + COVARIATES if name in scene}
    targets = [name for name in TARGETS if name in values]
    count = scene.sizes["time"]
    # The record runs from the first accepted value to the last row. Beyond it a fill would be a forecast.
    measured = np.logical_or.reduce([np.isfinite(own) for own in values.values()])
    logged = measured | (scene.variables["logged"].values > 0 if "logged" in scene else False)
    record = np.logical_or.accumulate(measured) & np.logical_or.accumulate(logged[::-1])[::-1]
    gaps = {name: _gaps(values[name], record, settings.max_gap_hours) for name in targets}
    fills = _fills(scene, model, {name: fillable for name, (fillable, _) in gaps.items()}, settings)

    variables: dict[str, Any] = {}
    states = np.empty((len(targets), count), np.int16)
    for name, flags in zip(targets, states, strict=True):
        (fillable, is_open), limits, own = gaps[name], VARIABLES[name], values[name]
        fill, sigma = (
            fills.get(key, np.full(count, np.nan, np.float32)) for key in (name, f"{name}_uncertainty")
        )
        filled = fillable & np.isfinite(fill) & np.isfinite(sigma)
        flags[:] = scene.variables[f"{name}_flag"].values if f"{name}_flag" in scene else 0
        for flag, where in (
            (Flag.FILLED, filled),
            (Flag.GAP, np.isnan(own) & ~filled),
            (Flag.PROVISIONAL, filled & is_open),
            (Flag.DRIFT, filled & (fills.get(f"{name}_drift", 0) > 0)),
            (Flag.OUTSIDE_RECORD, ~record),
        ):
            flags[where] |= flag.value
        observed = scene.variables.get(f"{name}_observed", scene.variables[name]).values
        companions = {
            f"{name}_flag": (
                flags,
                {"long_name": f"origin and quality of {limits.long_name}", **_FLAG_ATTRS},
            ),
            f"{name}_uncertainty": (np.where(filled, sigma, np.nan), _uncertainty_attrs(name)),
            f"{name}_observed": (
                observed,
                _attrs(name) | {"long_name": f"measured {limits.long_name}, even if rejected"},
            ),
        }
        attrs = scene.variables[name].attrs | _attrs(name) | {"ancillary_variables": " ".join(companions)}
        variables |= {name: (np.where(filled, fill.clip(limits.low, limits.high), own), attrs), **companions}
    for name in COVARIATES:
        if name in values:
            variables[name] = (values[name], scene.variables[name].attrs | _attrs(name))

    inside = states[:, _MONTH][:, record[_MONTH]]
    shares = {
        "coverage": float((inside & Flag.GAP.value == 0).mean()) if inside.size else 0.0,
        "filled_share": float((inside & Flag.FILLED.value > 0).mean()) if inside.size else 0.0,
        "drift_share": float((inside & Flag.DRIFT.value > 0).mean()) if inside.size else 0.0,
    }
    return _product(scene, variables, shares)


def _gaps(
    values: NDArray[Any], record: NDArray[np.bool_], longest: int
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The hours in gaps short enough to fill, and those in a gap that no measurement has closed yet."""
    fillable = np.zeros(len(values), bool)
    present = np.isfinite(values)
    if present.any():
        for first, end in runs(~present & record):
            fillable[first:end] = end - first <= longest
    return fillable, ~np.logical_or.accumulate(present[::-1])[::-1]


def _fills(
    scene: xr.Dataset, model: Any | None, fillable: dict[str, NDArray[np.bool_]], settings: StationSettings
) -> dict[str, NDArray[np.float32]]:
    """What the filler gives, on the scene's own time axis."""
    hours = np.flatnonzero(np.any([own[_MONTH] for own in fillable.values()], axis=0)) + MARGIN_HOURS
    if model is None or not len(hours):
        return {}
    wanted = slice(int(hours[0]), int(hours[-1]) + 1)
    filled = model.fill(scene, wanted, settings.max_gap_hours)
    fills = {str(name): np.full(scene.sizes["time"], np.nan, np.float32) for name in filled.data_vars}
    for name, values in fills.items():
        values[wanted] = filled.variables[name].values
    return fills


def _attrs(name: str) -> dict[str, str]:
    variable = VARIABLES[name]
    method = {"Prec": "time: sum", "WD": "time: mean (of unit vectors)"}.get(name, "time: mean")
    attrs = {key: getattr(variable, key) for key in ("long_name", "standard_name", "units")}
    scale = {"units_metadata": "temperature: on_scale"} if variable.units == "degC" else {}
    return attrs | scale | {"cell_methods": method}


def _uncertainty_attrs(name: str) -> dict[str, str]:
    attrs = _attrs(name)
    attrs["long_name"] = f"standard deviation of the error of filled {attrs['long_name']}"
    attrs["standard_name"] += " standard_error"
    return attrs | ({"units_metadata": "temperature: difference"} if "units_metadata" in attrs else {})


def _product(scene: xr.Dataset, variables: dict[str, Any], shares: dict[str, float]) -> xr.Dataset:
    ends = scene.variables["time"].values[_MONTH]
    data = {name: ("time", values[_MONTH], attrs) for name, (values, attrs) in variables.items()}
    time = {"standard_name": "time", "long_name": "end of the hour", "axis": "T", "bounds": "time_bounds"}
    place = scene.attrs
    coordinates = {
        "time": ("time", ends, time | {"units_metadata": "leap_seconds: none"}),
        "lat": ((), place["latitude"], {"standard_name": "latitude", "units": "degrees_north"}),
        "lon": ((), place["longitude"], {"standard_name": "longitude", "units": "degrees_east"}),
        "elevation": ((), place["elevation"], {"standard_name": "surface_altitude", "units": "m"}),
    }
    bounds = (("time", "bounds"), np.stack([ends - np.timedelta64(1, "h"), ends], axis=1))
    title = f"Quality-controlled, gap-filled hourly series of station {place['station']}"
    kept = {key: place[key] for key in ("station", "comment", "license") if key in place}
    return xr.Dataset({**data, "time_bounds": bounds}, coordinates, {"title": title, **kept, **shares})


def validate(product: xr.Dataset) -> None:
    if (np.diff(product.variables["time"].values) != np.timedelta64(1, "h")).any():
        raise BadProductError("the hours are not consecutive")
    for name in (name for name in TARGETS if name in product):
        values, flags, sigma, observed = (
            product.variables[name + suffix].values for suffix in ("", "_flag", "_uncertainty", "_observed")
        )
        low, high = VARIABLES[name].accepted
        state = flags & _STATE
        for problem, wrong in (
            (f"lies outside {low:g} to {high:g}", (values < low) | (values > high)),
            ("differs from its accepted measurement", (state == 0) & (values != observed)),
            (
                "is missing without the gap flag, or the reverse",
                np.isnan(values) != (state == Flag.GAP.value),
            ),
            ("is filled without an uncertainty", (state == Flag.FILLED.value) & ~(sigma >= 0)),
        ):
            if wrong.any():
                raise BadProductError(f"{name} {problem} in {wrong.sum()} hours")
