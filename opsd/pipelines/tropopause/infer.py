"""From a scene to the product: pressure, its uncertainty and gradient, flight level and flags."""

from enum import IntFlag

import numpy as np
import xarray as xr

from opsd.contract.product import TIME_ATTRS, Variable, build_product, flags_where, has, quality_flag
from opsd.errors import BadProductError
from opsd.learning.scores import Z90
from opsd.pipelines.tropopause.estimates import Loaded, estimate
from opsd.pipelines.tropopause.fields import PRESSURE_RANGE, meridional_gradient, near
from opsd.pipelines.tropopause.model.site_model import SiteModel
from opsd.pipelines.tropopause.pipeline import ON_TIME
from opsd.pipelines.tropopause.settings import CLIMATOLOGY, COMBINED, FORECAST, IMAGER, TropopauseSettings
from opsd.registry.bundle import Bundle
from opsd.science.grids import Grid
from opsd.science.thermodynamics import flight_level_from_pressure
from opsd.times import parse_time

_UNCERTAINTY_RANGE = 0.1, 300
_NEAR_CELLS = 3
_MOST_CLIPPED_SHARE = 0.1
# In hPa/km. The paper calls a gradient strong beyond this.
STEEP_GRADIENT = 0.15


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
    FORECAST_ONLY = 1024
    CLIMATOLOGY = 2048
    OTHER_ESTIMATE = 4096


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
        attrs={"comment": f"{Z90:.3f} times this, either way, is the 90 % interval"},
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
        "hft",
        packing=(0.1, 0),
        attrs={
            "comment": "pressure altitude in the ICAO standard atmosphere",
            "ancillary_variables": "quality_flag",
        },
    ),
    "flight_level_lower": Variable("lower end of the flight level's 90 % interval", "hft", packing=(0.1, 0)),
    "flight_level_upper": Variable("upper end of the flight level's 90 % interval", "hft", packing=(0.1, 0)),
    "steep_gradient": Variable(
        f"1 where the tropopause slopes by over {STEEP_GRADIENT} hPa/km to the north or south, else 0",
        "1",
        packing=(1 / 64, 0),
        attrs={"comment": "Clear-air turbulence is more likely there. This is no forecast of turbulence."},
    ),
}
_PARTS = {
    IMAGER: Variable("tropopause pressure from the imagery alone", "hPa", packing=(0.025, 0)),
    FORECAST: Variable("tropopause pressure of the forecast", "hPa", packing=(0.025, 0)),
}
_SCHEMA = (
    FIELDS
    | _PARTS
    | {"quality_flag": quality_flag(Flag, "reasons for caution; 0 where there is none", np.int16)}
)
_SCENE_ATTRIBUTES = ("satellite", "sub_satellite_longitude", "grid", "scan", "scan_start")
_UNVERIFIED = (
    "unverified: the model learnt from radiances that were computed from GFS states, "
    "and the site's own scores of this imager and month have not yet borne it out"
)


def load_model(bundle: Bundle) -> Loaded:
    manifest, details = bundle.manifest, bundle.manifest.details
    with bundle.loading():
        if not (manifest.stand_in or "combination" in details):
            return Loaded(SiteModel.load(bundle.path, details), manifest)
        from opsd.pipelines.tropopause.pretrained.model import PretrainedModel

        if manifest.stand_in:
            return Loaded(PretrainedModel.load(bundle.path, details), manifest)
        from opsd.pipelines.tropopause.model.combination import Combination

        imager = PretrainedModel.load(bundle.path, details["pretrained"])
        return Loaded(imager, manifest, Combination.load(details["combination"]))


def infer(scene: xr.Dataset, loaded: Loaded | None, settings: TropopauseSettings) -> xr.Dataset:
    if loaded is None:
        raise BadProductError("there is no tropopause model; make one with `opsd train tropopause`")
    found = estimate(scene, loaded)
    (unclipped, uncertainty), cells = found.best()
    main = max(cells, key=lambda name: cells[name].sum())
    is_filled_in = ~cells[main] & np.isfinite(unclipped)
    pressure, missing, has_imagery = unclipped.clip(*PRESSURE_RANGE), np.isnan(unclipped), found.has_imagery
    is_verified = found.scores.is_verified(IMAGER, scene["time"].dt.month.item())
    is_unverified = loaded.manifest.stand_in and has_imagery.any() and not is_verified
    cautions = {
        Flag.NEAR_MISSING_INPUT: near(
            missing | is_filled_in | (~has_imagery & has_imagery.any()), _NEAR_CELLS
        ),
        Flag.SCREENED: found.screened,
        Flag.DRIFT: found.drifted,
        Flag.FALLBACK_SCAN: _is_fallback(scene),
        Flag.CLIPPED: pressure != unclipped,
        Flag.UNVERIFIED: is_unverified,
        Flag.UNSEEN_MONTH: found.is_unseen_month,
        Flag.SUSPECT_IMAGE: found.is_suspect,
        Flag.FORECAST_ONLY: ~has_imagery,
        Flag.OTHER_ESTIMATE: is_filled_in,
        Flag.CLIMATOLOGY: cells.get(CLIMATOLOGY, False),
    }
    absences = {Flag.MISSING_INPUT: True, Flag.TOO_OBLIQUE: ~found.in_view}
    sigma = np.where(missing, np.nan, uncertainty.clip(*_UNCERTAINTY_RANGE))
    lower, upper = ((pressure + sign * Z90 * sigma).clip(*PRESSURE_RANGE) for sign in (1, -1))
    # Each estimate's own, since a difference across the seam of two would be a false front.
    gradients = [meridional_gradient(found.fields[name][0].clip(*PRESSURE_RANGE)) for name in cells]
    gradient = np.select(list(cells.values()), gradients, np.float32(np.nan))
    gradient = FIELDS["meridional_gradient"].array("meridional_gradient", gradient).values
    fields = {
        "tropopause_pressure": pressure,
        "tropopause_pressure_uncertainty": sigma,
        "meridional_gradient": gradient,
        "flight_level": flight_level_from_pressure(pressure),
        "flight_level_lower": flight_level_from_pressure(lower),
        "flight_level_upper": flight_level_from_pressure(upper),
        "steep_gradient": np.where(np.isnan(gradient), np.nan, np.abs(gradient) > STEEP_GRADIENT),
        # CDO joins only files that have the same variables.
        **dict.fromkeys(_PARTS, np.full_like(pressure, np.nan)),
        **{name: found.fields[name][0].clip(*PRESSURE_RANGE) for name in _PARTS if name in found.fields},
        "quality_flag": np.where(missing, flags_where(absences), flags_where(cautions)).astype(np.int16),
    }
    methods = {IMAGER: loaded.model.method, FORECAST: "Forecast", CLIMATOLOGY: "Climatology"}
    attributes = {
        "title": "Dynamical tropopause",
        "estimate": main.rpartition("_")[2],
        "method": loaded.combination.method if loaded.combination and main == COMBINED else methods[main],
        "label": loaded.manifest.details["label"],
        "comment": "Estimates the field that `label` names.",
        **({"verification": _UNVERIFIED} if is_unverified else {}),
        **{name: scene.attrs[name] for name in _SCENE_ATTRIBUTES if name in scene.attrs},
        **({"forecast_run": scene.attrs["forecast_run"]} if FORECAST in found.fields else {}),
        "coverage": float((~missing)[found.in_view | ~missing].mean()),
        "drift_share": float(found.drifted.sum() / max(has_imagery.sum(), 1)),
    }
    coords = Grid.of(scene).coords | {"time": ((), scene["time"].values, TIME_ATTRS)}
    return build_product(_SCHEMA, fields, coords, attributes)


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
        excused = Flag.MISSING_INPUT | (Flag.NEAR_MISSING_INPUT if name.endswith("gradient") else 0)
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


def _is_fallback(scene: xr.Dataset) -> bool:
    start = np.datetime64(parse_time(scene.attrs["scan_start"]).replace(tzinfo=None))
    return bool(abs(start - scene["time"].values) >= np.timedelta64(ON_TIME))
