"""From a scene to the product: pressure, its uncertainty and gradient, flight level and flags."""

from dataclasses import dataclass
from enum import IntFlag

import numpy as np
import xarray as xr

from opsd.contract.product import TIME_ATTRS, Variable, build_product, flags_where, has, quality_flag
from opsd.contract.scenes import SUSPECT
from opsd.errors import BadProductError
from opsd.learning.scores import Z90
from opsd.pipelines.tropopause.fields import MAX_ZENITH, in_view, meridional_gradient, missing_cells, near
from opsd.pipelines.tropopause.model.interface import Imagery, Model
from opsd.pipelines.tropopause.model.site_model import SiteModel
from opsd.pipelines.tropopause.pipeline import ON_TIME
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.registry.bundle import Bundle, Manifest
from opsd.science.grids import Grid
from opsd.science.thermodynamics import flight_level_from_pressure
from opsd.times import parse_time

# Wider than any tropopause that a reanalysis gives, in hPa.
PRESSURE_RANGE = 40, 700
_UNCERTAINTY_RANGE = 0.1, 300
_NEAR_CELLS = 3
_MOST_CLIPPED_SHARE = 0.1
# What the uncertainty is multiplied by where the model has not seen such input, or such a month.
DRIFT_WIDENING, _UNSEEN_MONTH_WIDENING = 2, 1.5


class Flag(IntFlag):
    MISSING_INPUT = 1
    NEAR_MISSING_INPUT = 2
    SCREENED = 4
    DRIFT = 8
    FALLBACK_SCAN = 16
    CLIPPED = 32
    UNVERIFIED = 64
    UNSEEN_MONTH = 128
    TOO_OBLIQUE = 256
    SUSPECT_IMAGE = 512


FIELDS = {
    "tropopause_pressure": Variable(
        "dynamical tropopause pressure",
        "hPa",
        "tropopause_air_pressure",
        packing=(0.025, 0),
        attrs={"ancillary_variables": "tropopause_pressure_uncertainty quality_flag"},
    ),
    "tropopause_pressure_uncertainty": Variable(
        "uncertainty of the tropopause pressure",
        "hPa",
        "tropopause_air_pressure standard_error",
        packing=(0.025, 0),
        attrs={"comment": f"{Z90:.3f} times this, either way, held 90 % of the labels in validation"},
    ),
    "meridional_gradient": Variable(
        "northward gradient of the tropopause pressure",
        "hPa km-1",
        packing=(0.0004, 0),
        attrs={
            "comment": "positive where the tropopause descends towards the north",
            "ancillary_variables": "quality_flag",
        },
    ),
    "flight_level": Variable(
        "flight level of the tropopause",
        "100 ft",
        packing=(0.1, 0),
        attrs={
            "comment": "pressure altitude in the ICAO standard atmosphere",
            "ancillary_variables": "quality_flag",
        },
    ),
}
_SCHEMA = FIELDS | {
    "quality_flag": quality_flag(Flag, "reasons for caution; 0 where there is none", np.int16)
}
_SCENE_ATTRIBUTES = ("satellite", "sub_satellite_longitude", "grid", "scan", "scan_start")
_UNVERIFIED = (
    "unverified: the model learnt from radiances that were computed from GFS states, "
    "and has not been scored against analyses of real scenes at this site"
)


@dataclass(frozen=True)
class Loaded:
    """A model, and what its bundle says that it has earned."""

    model: Model
    manifest: Manifest


def load_model(bundle: Bundle) -> Loaded:
    manifest = bundle.manifest
    with bundle.loading():
        if not manifest.stand_in:
            return Loaded(SiteModel.load(bundle.path, manifest.details), manifest)
        from opsd.pipelines.tropopause.pretrained.model import PretrainedModel

        return Loaded(PretrainedModel.load(bundle.path, manifest.details), manifest)


def infer(scene: xr.Dataset, loaded: Loaded | None, settings: TropopauseSettings) -> xr.Dataset:
    if loaded is None:
        raise BadProductError("there is no tropopause model; make one with `opsd train tropopause`")
    model, manifest, grid = loaded.model, loaded.manifest, Grid.of(scene)
    _check_channels(scene, model)
    seen = in_view(grid, scene.attrs["sub_satellite_longitude"])
    missing = ~seen | missing_cells(scene["brightness_temperature"].values)
    if missing.all():
        raise BadProductError(
            f"no cell of the scene has all channels and a view within {MAX_ZENITH} degrees of the vertical; "
            "check the granule and the box"
        )
    imagery = Imagery.of(scene)
    estimate, uncertainty = model.predict(imagery)[:, 0]
    pressure = np.where(missing, np.nan, estimate.clip(*PRESSURE_RANGE))

    drifted = model.drifted(imagery)[0]
    is_unseen_month = scene["time"].dt.month.item() not in manifest.validity.months
    uncertainty = uncertainty * np.where(drifted, DRIFT_WIDENING, 1)
    if is_unseen_month:
        uncertainty *= _UNSEEN_MONTH_WIDENING
    cautions = {
        Flag.NEAR_MISSING_INPUT: near(missing, _NEAR_CELLS),
        Flag.SCREENED: model.screened(imagery)[0],
        Flag.DRIFT: drifted,
        Flag.FALLBACK_SCAN: _is_fallback(scene),
        Flag.CLIPPED: pressure != estimate,
        Flag.UNVERIFIED: manifest.stand_in,
        Flag.UNSEEN_MONTH: is_unseen_month,
        Flag.SUSPECT_IMAGE: SUSPECT in scene,
    }
    absences = {Flag.MISSING_INPUT: True, Flag.TOO_OBLIQUE: ~seen}
    fields = {
        "tropopause_pressure": pressure,
        "tropopause_pressure_uncertainty": np.where(missing, np.nan, uncertainty.clip(*_UNCERTAINTY_RANGE)),
        "meridional_gradient": meridional_gradient(pressure),
        "flight_level": flight_level_from_pressure(pressure),
        "quality_flag": np.where(missing, flags_where(absences), flags_where(cautions)).astype(np.int16),
    }
    attributes = {
        "title": "Dynamical tropopause",
        "method": model.method,
        "label": model.label,
        "comment": "Estimates the field that `label` names.",
        **({"verification": _UNVERIFIED} if manifest.stand_in else {}),
        **{name: scene.attrs[name] for name in _SCENE_ATTRIBUTES},
        "coverage": float((~missing)[seen].mean()),
        "drift_share": float(drifted[~missing].mean()),
    }
    return build_product(
        _SCHEMA, fields, grid.coords | {"time": ((), scene["time"].values, TIME_ATTRS)}, attributes
    )


def validate(product: xr.Dataset) -> None:
    flags = product["quality_flag"].values
    missing = has(flags, Flag.MISSING_INPUT)
    if missing.all():
        raise BadProductError("the product has no values; check the granule")
    for name in FIELDS:
        values = product[name].values
        if not np.isnan(values[missing]).all():
            raise BadProductError(f"{name} has a value where there was no input")
        # A gradient needs its neighbours too.
        excused = Flag.MISSING_INPUT | (Flag.NEAR_MISSING_INPUT if name == "meridional_gradient" else 0)
        if not np.isfinite(values[~has(flags, excused)]).all():
            raise BadProductError(f"{name} lacks a value where the input was whole; check the model")
    low, high = PRESSURE_RANGE
    pressure = product["tropopause_pressure"].values[~missing]
    is_impossible = has(flags, Flag.CLIPPED)[~missing].mean() > _MOST_CLIPPED_SHARE
    if is_impossible or pressure.min() < low - 0.01 or pressure.max() > high + 0.01:
        raise BadProductError(
            f"tropopause_pressure leaves {low} to {high} hPa; check the granule and the model"
        )
    if (product["tropopause_pressure_uncertainty"].values <= 0).any():
        raise BadProductError("tropopause_pressure_uncertainty is not positive; check the model")


def _check_channels(scene: xr.Dataset, model: Model) -> None:
    held = tuple(map(str, scene["channel"].values))
    taken = model.channels_of(scene.attrs["satellite"])
    if held != taken:
        raise BadProductError(
            f"the model takes {', '.join(taken)}, but the scene has {', '.join(held)}; "
            "train a model for this satellite"
        )


def _is_fallback(scene: xr.Dataset) -> bool:
    start = np.datetime64(parse_time(scene.attrs["scan_start"]).replace(tzinfo=None))
    return bool(abs(start - scene["time"].values) >= np.timedelta64(ON_TIME))
