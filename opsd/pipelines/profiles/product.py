"""The layout of the profiles product: its variables, packing, flags and CF attributes."""

from collections.abc import Mapping
from dataclasses import replace
from enum import IntFlag, auto
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.contract.product import TIME_ATTRS, Variable, build_product, quality_flag
from opsd.pipelines.profiles.columns import PRESSURE, VARIABLES, Columns, Floats
from opsd.pipelines.profiles.consistency import HUMIDITY_PACKING, TEMPERATURE_PACKING
from opsd.pipelines.profiles.pipeline import ANCHOR
from opsd.science.convection import PARCEL, TPW_METHOD, cape_cin, precipitable_water
from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.science.stability import LAYERS, MOST_UNSTABLE_PARCEL, analyse_soundings
from opsd.science.thermodynamics import SURFACE_PRESSURE_METHOD, dewpoint_from_mixing_ratio


class Flag(IntFlag):
    NO_PROFILE = auto()
    UNREFINED = auto()
    CHANNEL_MISSING = auto()
    CLOUD_MASK_MISSING = auto()
    OUTSIDE_MODEL_DOMAIN = auto()
    DRIFT = auto()
    INCOMPLETE_PROFILE = auto()
    SUSPECT_IMAGE = auto()


def _flagged(*names: Any, attrs: Mapping[str, str] = {}, **rest: Any) -> Variable:
    return replace(Variable(*names, **rest), attrs={"ancillary_variables": "quality_flag", **attrs})


_PRESSURE = {"standard_name": "air_pressure", "long_name": "pressure", "units": "hPa", "axis": "Z"}
_PRESSURE_AXIS = ("pressure", PRESSURE_LEVELS, _PRESSURE | {"positive": "down"})
_PROFILE = ("pressure", "lat", "lon")
_FORECAST_SURFACE = "the forecast's own, interpolated bilinearly"
_CAPE = "atmosphere_convective_available_potential_energy"
_ON_SCALE = {"units_metadata": "temperature: on_scale"}
_DIFFERENCE = {"units_metadata": "temperature: difference"}
_ABOVE_SEA_LEVEL = "geopotential_height", "freezing_level"
_HEIGHTS = "above sea level, by the hypsometric equation, from where the attribute heights_from says"
# The limits are wider than any observed value.
SCHEMA = {
    "air_temperature": _flagged(
        "air temperature",
        "K",
        "air_temperature",
        dims=_PROFILE,
        packing=TEMPERATURE_PACKING,
        limits=(150, 350),
        attrs=_ON_SCALE,
    ),
    "mixing_ratio": _flagged(
        "water vapour mixing ratio", "g kg-1", "humidity_mixing_ratio", dims=_PROFILE, limits=(0, 60)
    ),
    "relative_humidity": _flagged(
        "relative humidity over water",
        "%",
        "relative_humidity",
        dims=_PROFILE,
        packing=HUMIDITY_PACKING,
        limits=(0, 100),
        attrs={
            "comment": "from air_temperature and mixing_ratio, with the saturation pressure of Ambaum (2020)"
        },
    ),
    "tpw": _flagged(
        "total precipitable water",
        "mm",
        "lwe_thickness_of_atmosphere_mass_content_of_water_vapor",
        packing=(0.01, 0),
        limits=(0, 150),
        attrs={"comment": TPW_METHOD},
    ),
    "cape": _flagged(
        "convective available potential energy",
        "J kg-1",
        _CAPE,
        packing=(1, 0),
        limits=(0, 15_000),
        attrs={"parcel": PARCEL},
    ),
    "cin": _flagged(
        "convective inhibition",
        "J kg-1",
        "atmosphere_convective_inhibition",
        packing=(1, 0),
        limits=(-30_000, 0),
        attrs={"parcel": PARCEL},
    ),
    "cape_unrefined": _flagged(
        "convective available potential energy of the unrefined profile",
        "J kg-1",
        _CAPE,
        packing=(1, 0),
        attrs={"parcel": PARCEL},
    ),
    "dew_point_temperature": _flagged(
        "dew point",
        "K",
        "dew_point_temperature",
        dims=_PROFILE,
        packing=TEMPERATURE_PACKING,
        attrs=_ON_SCALE,
    ),
    "geopotential_height": _flagged(
        "geopotential height",
        "m",
        "geopotential_height",
        dims=_PROFILE,
        packing=(1, 0),
        attrs={"comment": _HEIGHTS},
    ),
    "freezing_level": _flagged(
        "height of the lowest 0 degC level",
        "m",
        "freezing_level_altitude",
        packing=(1, 0),
        attrs={"comment": f"{_HEIGHTS}; missing where the air at the ground is freezing"},
    ),
    "lifted_index": _flagged("lifted index of the surface parcel", "K", packing=(0.01, 0), attrs=_DIFFERENCE),
    "showalter_index": _flagged(
        "Showalter index", "K", "atmosphere_stability_showalter_index", packing=(0.01, 0), attrs=_DIFFERENCE
    ),
    "k_index": _flagged(
        "K index", "degC", "atmosphere_stability_k_index", packing=(0.01, 0), attrs=_ON_SCALE
    ),
    "mucape": _flagged(
        "convective available potential energy of the most unstable parcel",
        "J kg-1",
        _CAPE,
        packing=(1, 0),
        limits=(0, 15_000),
        attrs={"parcel": MOST_UNSTABLE_PARCEL},
    ),
    **{
        name: _flagged(f"precipitable water {extent}", "mm", packing=(0.01, 0), limits=(0, 150))
        for name, extent in LAYERS.items()
    },
    "air_temperature_adjustment": _flagged(
        "refined minus unrefined air temperature",
        "K",
        dims=_PROFILE,
        packing=(TEMPERATURE_PACKING[0], 0),
        attrs=_DIFFERENCE,
    ),
    "relative_humidity_adjustment": _flagged(
        "refined minus unrefined relative humidity", "%", dims=_PROFILE, packing=HUMIDITY_PACKING
    ),
    "surface_pressure": _flagged(
        "estimated surface pressure",
        "hPa",
        "surface_air_pressure",
        packing=(0.05, 0),
        attrs={"comment": SURFACE_PRESSURE_METHOD},
    ),
    "cloud_mask": _flagged("cloud mask, 0 clear and 1 cloudy", "1", packing=(1 / 64, 0)),
    "quality_flag": quality_flag(Flag, "quality of the column", np.int16),
}
SCHEMA |= {
    f"{name}_refined": Variable(
        f"whether {SCHEMA[name].long_name} is refined at this level",
        dims=("pressure",),
        attrs={"flag_values": np.array([0, 1], np.int8), "flag_meanings": "unrefined refined"},
    )
    for name in VARIABLES
}


def diagnostics(profiles: Floats, surface_pressure: Floats) -> dict[str, Floats]:
    """TPW, CAPE and CIN of profiles, rounded as they are stored. An impossible value is missing."""
    temperature, mixing_ratio, _ = profiles
    cape, cin = cape_cin(PRESSURE_LEVELS, temperature, mixing_ratio, surface_pressure)
    fields = {
        "tpw": precipitable_water(PRESSURE_LEVELS, mixing_ratio, surface_pressure),
        "cape": cape,
        "cin": cin,
    }
    possible = _possible(fields)
    return {name: SCHEMA[name].array(name, values[None]).values[0] for name, values in possible.items()}


def forecasters_fields(profiles: Floats, columns: Columns, scene: xr.Dataset) -> dict[str, Floats]:
    """Dew point, heights and the indices of convection, which no model is judged by."""
    temperature, mixing_ratio, _ = profiles
    fields = analyse_soundings(PRESSURE_LEVELS, temperature, mixing_ratio, columns.surface_pressure)
    ground: Floats | float = columns.feature("elevation")
    if ANCHOR in scene:
        ground = scene[ANCHOR].values.ravel() - fields["geopotential_height"][PRESSURE_LEVELS == 500][0]
    elif "forecast_run" in scene.attrs:
        # A forecast's surface pressure is of its own terrain, which may be hundreds of metres from ours.
        ground = np.nan
    for name in _ABOVE_SEA_LEVEL:
        fields[name] += ground
    dewpoint = np.minimum(dewpoint_from_mixing_ratio(PRESSURE, mixing_ratio), temperature)
    return {"dew_point_temperature": dewpoint, **_possible(fields)}


def _possible(fields: Mapping[str, Floats]) -> dict[str, Floats]:
    return {name: np.where(SCHEMA[name].outside(values), np.nan, values) for name, values in fields.items()}


def product_dataset(
    scene: xr.Dataset, fields: Mapping[str, NDArray[Any]], levels: NDArray[np.bool_]
) -> xr.Dataset:
    """Put columns back on the scene's grid. `levels` says which variables and levels are refined."""
    grid = Grid.of(scene)
    gridded = {name: values.reshape(*values.shape[:-1], *grid.shape) for name, values in fields.items()}
    for name, refined in zip(VARIABLES, levels, strict=True):
        gridded[f"{name}_refined"] = refined.astype(np.int8)
    coords = {"time": ((), scene["time"].values, TIME_ATTRS), "pressure": _PRESSURE_AXIS, **grid.coords}
    attrs = {
        "title": "Temperature and humidity profiles from GK2A AMI",
        "source": "KMA's AMI Atmospheric Profile (AAP) retrieval, regridded; see the attribute refinement",
        "first_guess": "aap",
        "parcel": PARCEL,
        "heights_from": "the terrain, with 1013.25 hPa at sea level",
        "surface_pressure_method": SURFACE_PRESSURE_METHOD,
    }
    product = build_product(SCHEMA, gridded, coords, attrs)
    if run := scene.attrs.get("forecast_run"):
        product["surface_pressure"].attrs["comment"] = _FORECAST_SURFACE
        product.attrs |= {
            "title": "Temperature and humidity profiles from a forecast",
            "source": f"The forecast run of {run}, regridded; see the attribute refinement",
            "first_guess": "forecast",
            "forecast_run": run,
            "surface_pressure_method": _FORECAST_SURFACE,
            "heights_from": "none: the forecast lacks the height of 500 hPa",
        }
    if ANCHOR in scene:
        product.attrs["heights_from"] = "the forecast's height of 500 hPa"
    return product
