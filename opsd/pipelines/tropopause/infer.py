"""From a scene to the product: pressure, its uncertainty and gradient, flight level and flags."""

from enum import IntFlag
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.errors import BadProductError
from opsd.formats.netcdf import packed
from opsd.pipelines.tropopause.fields import GRID, Floats, fill_gaps, meridional_gradient, missing_cells
from opsd.pipelines.tropopause.model.estimator import INTERVAL_90, Model
from opsd.pipelines.tropopause.model.options import NAMES
from opsd.pipelines.tropopause.pipeline import ON_TIME
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.registry.bundle import BadBundleError, Bundle
from opsd.science.thermodynamics import flight_level_from_pressure
from opsd.times import parse_time

# Wider than any tropopause that a reanalysis gives here, in hPa.
PRESSURE_RANGE = 40, 700
_UNCERTAINTY_RANGE = 0.1, 300
_NEAR_CELLS = 3
_MOST_CLIPPED_SHARE = 0.1


class Flag(IntFlag):
    MISSING_INPUT = 1
    NEAR_MISSING_INPUT = 2
    SCREENED = 4
    DRIFT = 8
    FALLBACK_SCAN = 16
    CLIPPED = 32


# The packing step and the CF attributes of each field.
_FIELDS: dict[str, tuple[float, dict[str, str]]] = {
    "tropopause_pressure": (
        0.025,
        {
            "standard_name": "tropopause_air_pressure",
            "long_name": "dynamical tropopause pressure",
            "units": "hPa",
            "ancillary_variables": "tropopause_pressure_uncertainty quality_flag",
        },
    ),
    "tropopause_pressure_uncertainty": (
        0.025,
        {
            "standard_name": "tropopause_air_pressure standard_error",
            "long_name": "uncertainty of the tropopause pressure",
            "units": "hPa",
            "comment": f"{INTERVAL_90} times this, either way, held 90 % of the labels in validation",
        },
    ),
    "meridional_gradient": (
        0.0004,
        {
            "long_name": "northward gradient of the tropopause pressure",
            "units": "hPa km-1",
            "comment": "positive where the tropopause descends towards the north",
            "ancillary_variables": "quality_flag",
        },
    ),
    "flight_level": (
        0.1,
        {
            "long_name": "flight level of the tropopause",
            "units": "100 ft",
            "comment": "pressure altitude in the ICAO standard atmosphere",
            "ancillary_variables": "quality_flag",
        },
    ),
}
_FLAG_ATTRIBUTES = {
    "standard_name": "quality_flag",
    "long_name": "reasons for caution; 0 where there is none",
    "flag_masks": np.array(list(Flag), np.int8),
    "flag_meanings": " ".join(name.lower() for name in Flag.__members__),
}
_SCENE_ATTRIBUTES = ("satellite", "sub_satellite_longitude", "grid", "scan", "scan_start")


def load_model(bundle: Bundle) -> Model:
    try:
        return Model.load(bundle.path, bundle.manifest.details)
    except Exception as error:  # safetensors, torch and the forest each have their own kinds
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise BadBundleError(f"model {bundle.id} cannot be loaded ({cause}); train it again") from error


def infer(scene: xr.Dataset, model: Model | None, settings: TropopauseSettings) -> xr.Dataset:
    if model is None:
        raise BadProductError("there is no tropopause model; make one with `opsd train tropopause`")
    channels = tuple(map(str, scene["channel"].values))
    if channels != model.channels:
        raise BadProductError(
            f"the model takes {', '.join(model.channels)}, but the scene has {', '.join(channels)}; "
            "train a model for this satellite"
        )
    observed = scene["brightness_temperature"].values.astype(np.float32, copy=False)
    missing = missing_cells(observed)
    if missing.all():
        raise BadProductError("no cell of the scene has all channels; check the granule")
    brightness, gap_distance = fill_gaps(observed)
    estimate, uncertainty = (a[0] for a in model.predict(brightness[None], scene["time"].values.reshape(1)))

    pressure = np.where(missing, np.nan, estimate.clip(*PRESSURE_RANGE))
    causes = {
        Flag.NEAR_MISSING_INPUT: gap_distance <= _NEAR_CELLS,
        Flag.SCREENED: model.options.screening and model.statistics.outliers(brightness).any(axis=0),
        Flag.DRIFT: model.statistics.drifted(brightness),
        Flag.FALLBACK_SCAN: _is_fallback(scene),
        Flag.CLIPPED: pressure != estimate,
    }
    flags = np.where(missing, Flag.MISSING_INPUT, sum(int(flag) * cause for flag, cause in causes.items()))
    fields = {
        "tropopause_pressure": pressure,
        "tropopause_pressure_uncertainty": np.where(missing, np.nan, uncertainty.clip(*_UNCERTAINTY_RANGE)),
        "meridional_gradient": meridional_gradient(pressure),
        "flight_level": flight_level_from_pressure(pressure),
    }
    return _product(fields, flags.astype(np.int8), scene, model)


def validate(product: xr.Dataset) -> None:
    flags = product["quality_flag"].values
    missing = has(flags, Flag.MISSING_INPUT)
    if missing.all():
        raise BadProductError("the product has no values; check the granule")
    for name in _FIELDS:
        values = product[name].values
        if not np.isnan(values[missing]).all():
            raise BadProductError(f"{name} has a value where there was no input")
        # A gradient needs its neighbours too.
        excused = Flag.MISSING_INPUT | (Flag.NEAR_MISSING_INPUT if name == "meridional_gradient" else 0)
        if not np.isfinite(values[~has(flags, excused)]).all():
            raise BadProductError(f"{name} lacks a value where the input was whole; check the model")
    pressure, (low, high) = product["tropopause_pressure"].values[~missing], PRESSURE_RANGE
    impossible = has(flags, Flag.CLIPPED)[~missing].mean() > _MOST_CLIPPED_SHARE
    if impossible or pressure.min() < low - 0.01 or pressure.max() > high + 0.01:
        raise BadProductError(
            f"tropopause_pressure leaves {low} to {high} hPa; check the granule and the model"
        )
    if (product["tropopause_pressure_uncertainty"].values <= 0).any():
        raise BadProductError("tropopause_pressure_uncertainty is not positive; check the model")


def has(flags: NDArray[Any], flag: Flag) -> NDArray[np.bool_]:
    return flags & int(flag) != 0


def _is_fallback(scene: xr.Dataset) -> bool:
    start = np.datetime64(parse_time(scene.attrs["scan_start"]).replace(tzinfo=None))
    return bool(abs(start - scene["time"].values) >= np.timedelta64(ON_TIME))


def _product(
    fields: dict[str, Floats], flags: NDArray[np.int8], scene: xr.Dataset, model: Model
) -> xr.Dataset:
    variables = {
        name: packed(xr.DataArray(fields[name], dims=("lat", "lon"), name=name, attrs=attrs), step).variable
        for name, (step, attrs) in _FIELDS.items()
    }
    variables["quality_flag"] = xr.Variable(("lat", "lon"), flags, _FLAG_ATTRIBUTES)
    time_attributes = {"standard_name": "time", "long_name": "time", "units_metadata": "leap_seconds: none"}
    whole = ~has(flags, Flag.MISSING_INPUT)
    attributes = {
        "title": "Dynamical tropopause over the Tibetan Plateau",
        "method": NAMES[model.options.model],
        "label": model.label,
        "comment": "Estimates the field that `label` names. No potential vorticity threshold is claimed.",
        **{name: scene.attrs[name] for name in _SCENE_ATTRIBUTES},
        "coverage": float(whole.mean()),
        "drift_share": float(has(flags, Flag.DRIFT)[whole].mean()),
    }
    return xr.Dataset(
        variables, {**GRID.coords, "time": ((), scene["time"].values, time_attributes)}, attributes
    )
