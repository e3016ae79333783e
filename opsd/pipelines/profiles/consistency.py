"""From three independent corrections to one physical state.

Temperature and mixing ratio are the state; relative humidity always follows from their stored values.
"""

import numpy as np
import xarray as xr

from opsd.formats.netcdf import packed
from opsd.pipelines.profiles.columns import PRESSURE, Floats
from opsd.science.thermodynamics import (
    mixing_ratio_from_relative_humidity,
    relative_humidity_from_mixing_ratio,
    saturation_mixing_ratio,
)

# Scale and offset of the 16-bit forms. A power of two keeps 100 % exact.
TEMPERATURE_PACKING = (0.01, 250.0)
HUMIDITY_PACKING = (1 / 16, 0.0)
# One step of a 16-bit mixing ratio is 15 % of saturation at 100 hPa. It stays a float instead, cut to
# 12 significant bits so that it compresses as well.
_KEPT_BITS = np.uint32(0xFFFFF000)
_HALF_STEP = np.uint32(0x800)
# A correction learned in moist air must not empty a dry layer.
_LEAST_SHARE_KEPT = 0.1


def reconcile(
    profiles: Floats,
    corrections: Floats | None = None,
    weights: Floats | None = None,
    pressure: Floats = PRESSURE,
) -> Floats:
    """The profiles as published: corrected, between dry and saturated, and rounded as they are stored.

    `weights` (variable, level) are the shares given to each correction. The corrected mixing ratio and
    relative humidity are two estimates of the same water vapour, so their weights add up to at most one.
    """
    temperature, mixing_ratio, humidity = profiles
    if corrections is not None and weights is not None:
        share = weights[..., None]
        temperature = temperature + share[0] * corrections[0]
        implied = mixing_ratio_from_relative_humidity(
            pressure, temperature, np.clip(humidity + corrections[2], 0, 100)
        )
        change = share[1] * corrections[1] + share[2] * (implied - mixing_ratio)
        mixing_ratio = np.maximum(mixing_ratio + change, _LEAST_SHARE_KEPT * mixing_ratio)

    temperature = _as_stored("air_temperature", temperature, TEMPERATURE_PACKING)
    saturation = _shortened(saturation_mixing_ratio(pressure, temperature), np.uint32(0))
    mixing_ratio = np.minimum(_shortened(np.maximum(mixing_ratio, 0), _HALF_STEP), saturation)
    humidity = relative_humidity_from_mixing_ratio(pressure, temperature, mixing_ratio)
    return np.stack([temperature, mixing_ratio, _as_stored("relative_humidity", humidity, HUMIDITY_PACKING)])


def _as_stored(name: str, values: Floats, packing: tuple[float, float]) -> Floats:
    return packed(xr.DataArray(values, name=name), *packing).values


def _shortened(values: Floats, rounding: np.uint32) -> Floats:
    bits = (values.astype(np.float32, copy=False).view(np.uint32) + rounding) & _KEPT_BITS
    return np.where(np.isnan(values), values, bits.view(np.float32))
