"""From a scene to the product: refined profiles, TPW and CAPE."""

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.product import check_limits, flags_where
from opsd.contract.scenes import SUSPECT
from opsd.errors import BadProductError
from opsd.pipelines.profiles.columns import PRESSURE, SHAPE, VARIABLES, Columns, Floats, scene_columns
from opsd.pipelines.profiles.consistency import reconcile
from opsd.pipelines.profiles.model.refiner import Model, refined_levels
from opsd.pipelines.profiles.pipeline import CHANNELS
from opsd.pipelines.profiles.product import SCHEMA, Flag, diagnostics, forecasters_fields, product_dataset
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.registry.bundle import Bundle
from opsd.science.thermodynamics import relative_humidity_from_mixing_ratio


def load_model(bundle: Bundle) -> Model:
    with bundle.loading():
        return Model.load(bundle.path, bundle.manifest.kind, bundle.manifest.details)


def infer(scene: xr.Dataset, model: Model | None, settings: ProfileSettings) -> xr.Dataset:
    columns = scene_columns(scene)
    if SUSPECT in scene:
        model = None
    flags = _quality_flags(columns, model, SUSPECT in scene)
    served = columns.has_profile & (flags & Flag.UNREFINED == 0)
    profiles = unrefined = reconcile(columns.profiles)
    derived = derived_unrefined = diagnostics(unrefined, columns.surface_pressure)
    refinement, levels = "none", np.zeros(SHAPE, bool)
    if model is not None and served.any():
        profiles = model.refine(columns, settings.threads)
        derived = diagnostics(profiles, columns.surface_pressure)
        refinement, levels = model.kind, refined_levels(model.weights)

    flags[columns.has_profile & np.isnan(derived["tpw"] + derived["cape"])] |= Flag.INCOMPLETE_PROFILE
    fields = {
        **dict(zip(VARIABLES, profiles, strict=True)),
        **derived,
        **forecasters_fields(profiles, columns, scene),
        "cape_unrefined": derived_unrefined["cape"],
        "air_temperature_adjustment": profiles[0] - unrefined[0],
        "relative_humidity_adjustment": profiles[2] - unrefined[2],
        "surface_pressure": columns.surface_pressure,
        "cloud_mask": columns.cloud_mask,
        "quality_flag": flags,
    }
    published = max(int(columns.has_profile.sum()), 1)
    return product_dataset(scene, fields, levels).assign_attrs(
        refinement=refinement,
        coverage=float(columns.has_profile.mean()),
        refined_share=float(served.sum() / published),
        drift_share=float(np.count_nonzero(flags & Flag.DRIFT) / published),
    )


def validate(product: xr.Dataset) -> None:
    temperature, mixing_ratio, humidity = (product[name].values for name in VARIABLES)
    present = np.isfinite(temperature)
    if not present.any():
        raise BadProductError("no column has a profile; check that the profile files cover the grid")
    check_limits(SCHEMA, product)
    pressure = PRESSURE[..., None]
    if (present & (pressure > product["surface_pressure"].values + 0.1)).any():
        raise BadProductError("a profile has values below the ground")
    implied = relative_humidity_from_mixing_ratio(pressure, temperature, mixing_ratio)
    if not np.allclose(humidity, implied, rtol=0, atol=1, equal_nan=True):
        raise BadProductError("relative_humidity disagrees with air_temperature and mixing_ratio")


def _quality_flags(columns: Columns, model: Model | None, is_suspect: bool) -> NDArray[np.int16]:
    has_profile = columns.has_profile
    conditions = {
        Flag.INCOMPLETE_PROFILE: _has_gap(columns.profiles[0], columns.surface_pressure),
        Flag.CHANNEL_MISSING: np.isnan(columns.surface[: len(CHANNELS)]).any(axis=0),
        Flag.CLOUD_MASK_MISSING: np.isnan(columns.feature("cloud_mask")),
        Flag.SUSPECT_IMAGE: has_profile & is_suspect,
    }
    if model is None:
        conditions[Flag.UNREFINED] = has_profile
    else:
        served = model.serves(columns) & model.weights.any()
        conditions[Flag.UNREFINED] = ~served
        conditions[Flag.OUTSIDE_MODEL_DOMAIN] = ~model.envelope.contains(columns)
        conditions[Flag.DRIFT] = served & model.envelope.drifted(columns)
    return np.where(has_profile, flags_where(conditions), int(Flag.NO_PROFILE)).astype(np.int16)


def _has_gap(temperature: Floats, surface_pressure: Floats) -> NDArray[np.bool_]:
    return np.any(np.isnan(temperature) & (surface_pressure >= PRESSURE), axis=0)
