"""The layout of the profiles product: its variables, packing, flags and CF attributes."""

from collections.abc import Mapping
from enum import IntFlag, auto
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.formats.netcdf import packed
from opsd.pipelines.profiles.columns import VARIABLES, Floats
from opsd.pipelines.profiles.consistency import HUMIDITY_PACKING, TEMPERATURE_PACKING
from opsd.science.convection import PARCEL, TPW_METHOD, cape_cin, precipitable_water
from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.science.thermodynamics import SURFACE_PRESSURE_METHOD


class Flag(IntFlag):
    NO_PROFILE = auto()
    UNREFINED = auto()
    CHANNEL_MISSING = auto()
    CLOUD_MASK_MISSING = auto()
    OUTSIDE_MODEL_DOMAIN = auto()
    DRIFT = auto()
    INCOMPLETE_PROFILE = auto()


# Wider than any observed value.
LIMITS = {
    "air_temperature": (150, 350),
    "mixing_ratio": (0, 60),
    "relative_humidity": (0, 100),
    "tpw": (0, 150),
    "cape": (0, 15_000),
    "cin": (-30_000, 0),
}
_PACKING = {
    "air_temperature": TEMPERATURE_PACKING,
    "relative_humidity": HUMIDITY_PACKING,
    "air_temperature_adjustment": (TEMPERATURE_PACKING[0], 0),
    "relative_humidity_adjustment": HUMIDITY_PACKING,
    "tpw": (0.01, 0),
    "cape": (1, 0),
    "cape_unrefined": (1, 0),
    "cin": (1, 0),
    "surface_pressure": (0.05, 0),
    "cloud_mask": (1 / 64, 0),
}
_CAPE = "atmosphere_convective_available_potential_energy"
# Long name, units and standard name.
_NAMES = {
    "air_temperature": ("air temperature", "K", "air_temperature"),
    "mixing_ratio": ("water vapour mixing ratio", "g kg-1", "humidity_mixing_ratio"),
    "relative_humidity": ("relative humidity over water", "%", "relative_humidity"),
    "tpw": ("total precipitable water", "mm", "lwe_thickness_of_atmosphere_mass_content_of_water_vapor"),
    "cape": ("convective available potential energy", "J kg-1", _CAPE),
    "cin": ("convective inhibition", "J kg-1", "atmosphere_convective_inhibition"),
    "cape_unrefined": ("convective available potential energy of the unrefined profile", "J kg-1", _CAPE),
    "air_temperature_adjustment": ("refined minus unrefined air temperature", "K", None),
    "relative_humidity_adjustment": ("refined minus unrefined relative humidity", "%", None),
    "surface_pressure": ("estimated surface pressure", "hPa", "surface_air_pressure"),
    "cloud_mask": ("cloud mask, 0 clear and 1 cloudy", "1", None),
    "quality_flag": ("quality of the column", None, "quality_flag"),
}
_MORE: dict[str, dict[str, Any]] = {
    "air_temperature": {"units_metadata": "temperature: on_scale"},
    "air_temperature_adjustment": {"units_metadata": "temperature: difference"},
    "relative_humidity": {
        "comment": "from air_temperature and mixing_ratio, with the saturation pressure of Ambaum (2020)"
    },
    "tpw": {"comment": TPW_METHOD},
    "cape": {"parcel": PARCEL},
    "cape_unrefined": {"parcel": PARCEL},
    "cin": {"parcel": PARCEL},
    "surface_pressure": {"comment": SURFACE_PRESSURE_METHOD},
    "quality_flag": {
        "flag_masks": np.array(list(Flag), np.int16),
        "flag_meanings": " ".join(name.lower() for name in Flag.__members__),
    },
}
_PRESSURE = {"standard_name": "air_pressure", "long_name": "pressure", "units": "hPa", "axis": "Z"}
_TIME = {"standard_name": "time", "long_name": "time", "units_metadata": "leap_seconds: none"}


def diagnostics(profiles: Floats, surface_pressure: Floats) -> dict[str, Floats]:
    """TPW, CAPE and CIN of profiles, rounded as they are stored. An impossible value is missing."""
    temperature, mixing_ratio, _ = profiles
    cape, cin = cape_cin(PRESSURE_LEVELS, temperature, mixing_ratio, surface_pressure)
    fields = {
        "tpw": precipitable_water(PRESSURE_LEVELS, mixing_ratio, surface_pressure),
        "cape": cape,
        "cin": cin,
    }
    for name, values in fields.items():
        values[(values < LIMITS[name][0]) | (values > LIMITS[name][1])] = np.nan
    return {name: packed(xr.DataArray(v, name=name), *_PACKING[name]).values for name, v in fields.items()}


def product_dataset(
    scene: xr.Dataset, fields: Mapping[str, NDArray[Any]], levels: NDArray[np.bool_]
) -> xr.Dataset:
    """Put columns back on the scene's grid. `levels` says which variables and levels are refined."""
    grid = Grid("", scene["lat"].values, scene["lon"].values)
    variables = {}
    for name, values in fields.items():
        attrs = {
            key: v for key, v in zip(("long_name", "units", "standard_name"), _NAMES[name], strict=True) if v
        }
        if name != "quality_flag":
            attrs["ancillary_variables"] = "quality_flag"
        array = xr.DataArray(
            values.reshape(*values.shape[:-1], *grid.shape),
            dims=("pressure", "lat", "lon")[-values.ndim - 1 :],
            name=name,
            attrs=attrs | _MORE.get(name, {}),
        )
        variables[name] = packed(array, *_PACKING[name]) if name in _PACKING else array
    for name, refined in zip(VARIABLES, levels, strict=True):
        meaning = {
            "long_name": f"whether {_NAMES[name][0]} is refined at this level",
            "flag_values": np.array([0, 1], np.int8),
            "flag_meanings": "unrefined refined",
        }
        variables[f"{name}_refined"] = xr.DataArray(refined.astype(np.int8), dims="pressure", attrs=meaning)
    coords = {
        "time": ((), scene["time"].values, _TIME),
        "pressure": ("pressure", PRESSURE_LEVELS, _PRESSURE | {"positive": "down"}),
        **grid.coords,
    }
    attrs = {
        "title": "Temperature and humidity profiles from GK2A AMI",
        "source": "KMA's AMI Atmospheric Profile (AAP) retrieval, regridded; see the attribute refinement",
        "parcel": PARCEL,
        "surface_pressure_method": SURFACE_PRESSURE_METHOD,
    }
    return xr.Dataset(variables, coords, attrs)
