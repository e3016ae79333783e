"""A month of checked hours to the product: gaps filled and flagged."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.product import flags_where, has
from opsd.pipelines.stations.ingest.series import runs
from opsd.pipelines.stations.pipeline import MARGIN_HOURS
from opsd.pipelines.stations.product import station_product, validate
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import TARGETS, VARIABLES, Flag
from opsd.registry.bundle import Bundle

_MONTH = slice(MARGIN_HOURS, -MARGIN_HOURS)

__all__ = ["infer", "load_model", "validate"]


def load_model(bundle: Bundle) -> Any:
    from opsd.pipelines.stations.filling.filler import load_filler

    return load_filler(bundle)


def infer(scene: xr.Dataset, model: Any | None, settings: StationSettings) -> xr.Dataset:
    values = {name: scene.variables[name].values for name in VARIABLES if name in scene}
    targets = [name for name in TARGETS if name in values]
    count = scene.sizes["time"]
    # The record runs from the first accepted value to the last row. Beyond it a fill would be a forecast.
    measured = np.logical_or.reduce([np.isfinite(own) for own in values.values()])
    logged = measured | (scene.variables["logged"].values > 0 if "logged" in scene else False)
    record = np.logical_or.accumulate(measured) & np.logical_or.accumulate(logged[::-1])[::-1]
    gaps = {name: _gaps(values[name], record, settings.max_gap_hours) for name in targets}
    fills = _fills(scene, model, {name: fillable for name, (fillable, _) in gaps.items()}, settings)

    fields: dict[str, NDArray[Any]] = {}
    nothing = np.full(count, np.nan, np.float32)
    for name, own in values.items():
        fillable, is_open = gaps.get(name, (False, False))
        fill, sigma = (fills.get(key, nothing) for key in (name, f"{name}_uncertainty"))
        filled = fillable & np.isfinite(fill) & np.isfinite(sigma)
        states = {
            Flag.FILLED: filled,
            Flag.GAP: np.isnan(own) & ~filled,
            Flag.PROVISIONAL: filled & is_open,
            Flag.DRIFT: filled & (fills.get(f"{name}_drift", 0) > 0),
            Flag.OUTSIDE_RECORD: ~record,
        }
        found = scene.variables[f"{name}_flag"].values if f"{name}_flag" in scene else 0
        fields[name] = np.where(filled, fill.clip(VARIABLES[name].low, VARIABLES[name].high), own)
        fields[f"{name}_flag"] = (found | flags_where(states)).astype(np.int32)
        if name in TARGETS:
            fields[f"{name}_uncertainty"] = np.where(filled, sigma, np.nan)
        fields[f"{name}_observed"] = scene.variables.get(f"{name}_observed", scene.variables[name]).values

    inside = np.array([fields[f"{name}_flag"][_MONTH][record[_MONTH]] for name in targets], np.int32)
    shares = {
        "coverage": ~has(inside, Flag.GAP),
        "filled_share": has(inside, Flag.FILLED),
        "drift_share": has(inside, Flag.DRIFT),
    }
    attrs = {key: float(hours.mean()) if hours.size else 0.0 for key, hours in shares.items()}
    return station_product(
        scene,
        scene.variables["time"].values[_MONTH],
        {name: own[_MONTH] for name, own in fields.items()},
        attrs,
    )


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
