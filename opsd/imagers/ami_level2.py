"""GK2A AMI Level 2: the cloud mask and the temperature and humidity profiles.

No real profile file has been seen, so packing, units and levels all come from the file and are checked.
"""

import math
import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.imagers import granule
from opsd.imagers.ami import check_time, read_view
from opsd.imagers.chunks import gather
from opsd.imagers.granule import number, text
from opsd.science.grids import PRESSURE_LEVELS, Grid
from opsd.science.regridding import Plan, spline_to_levels
from opsd.science.thermodynamics import relative_humidity_from_mixing_ratio

MAX_LEVELS = 256
# More impossible values than this share means wrong packing or units, not a few bad retrievals.
_IMPOSSIBLE_SHARE = 0.02
# Levels above the product's top that still steady the spline.
_LEVELS_ABOVE = 3


class _Quantity(NamedTuple):
    variable: str
    # The factor and offset to opsd's unit, by the unit's plain spelling.
    units: dict[str, tuple[float, float]]
    low: float
    high: float


def _units(names: str, factor: float = 1, offset: float = 0) -> dict[str, tuple[float, float]]:
    return dict.fromkeys(names.split(), (factor, offset))


_KELVIN = "k kelvin kelvins degk degreek degreesk degreekelvin degreeskelvin"
_CELSIUS = "c degc degreec degreesc celsius degcelsius degreecelsius degreescelsius"
_PRESSURE = _Quantity(
    "pressure_levels",
    _units("hpa mb mbar millibar millibars hectopascal hectopascals") | _units("pa pascal pascals", 0.01),
    0,
    1200,
)
QUANTITIES = {
    "air_temperature": _Quantity("T_profile", _units(_KELVIN) | _units(_CELSIUS, 1, 273.15), 150, 350),
    "mixing_ratio": _Quantity(
        "Q_profile",
        _units("g/kg gram/kilogram grams/kilogram 1e-3 0.001")
        | _units("kg/kg g/g kilogram/kilogram 1", 1000),
        -0.01,
        60,
    ),
    "relative_humidity": _Quantity(
        "RH_profile", _units("% percent percentage pct %rh rh%") | _units("1 fraction 0-1", 100), -0.01, 200
    ),
}


@dataclass(frozen=True)
class _Packing:
    """From stored values to opsd's units."""

    scale: float
    offset: float
    fill: float
    valid: tuple[float, float]

    def unpack(self, stored: NDArray[Any]) -> NDArray[np.float32]:
        values = stored.astype(np.float32) * np.float32(self.scale) + np.float32(self.offset)
        values[(stored == self.fill) | (stored < self.valid[0]) | (stored > self.valid[1])] = np.nan
        return values


def read_cloud_mask(path: Path, grid: Grid, slot: datetime) -> xr.DataArray:
    """1 for cloud and 0 for clear on (lat, lon), by the bilinear majority of the four nearest pixels."""
    with granule.open_granule(path) as file:
        mask = granule.variable(file, "CLD", kinds="iu")
        check_time(file, slot)
        plan = granule.plan_for(read_view(file, mask.shape), grid)
        (codes,) = gather([mask], plan)
        attrs = granule.provenance(file)
    # KMA's codes are 0 for cloud, 1 for probable cloud and 2 for clear.
    cover = plan.blend(np.where((codes >= 0) & (codes <= 2), codes < 2, np.nan))
    return xr.DataArray(plan.spread(np.floor(cover + 0.5)), dims=("lat", "lon"), attrs=attrs)


def read_profiles(path: Path, grid: Grid, slot: datetime) -> xr.Dataset:
    """Temperature in K, mixing ratio in g/kg and relative humidity in % on (pressure, lat, lon)."""
    with granule.open_granule(path) as file:
        datasets = {name: granule.variable(file, q.variable, ndim=3) for name, q in QUANTITIES.items()}
        check_time(file, slot)
        pressure, used = _read_levels(file)
        levels_first, shape = _layout(list(datasets.values()), len(file[_PRESSURE.variable]))
        plan = granule.plan_for(read_view(file, shape), grid)
        packings = {name: _packing(datasets[name], quantity) for name, quantity in QUANTITIES.items()}
        profiles = {}
        for name, dataset in datasets.items():
            (stored,) = gather([dataset], plan, levels_first, slice(used.min(), used.max() + 1))
            blended = _blend([stored[level] for level in used - used.min()], packings[name], name, plan)
            profiles[name] = spline_to_levels(blended, pressure, PRESSURE_LEVELS)
        attrs = granule.provenance(file)
    # A spline can overshoot below zero beside a sharp inversion.
    for name in ("mixing_ratio", "relative_humidity"):
        np.clip(profiles[name], 0, QUANTITIES[name].high, out=profiles[name])
    _check_sense(*profiles.values())
    axes = ("pressure", "lat", "lon")
    return xr.Dataset({name: (axes, plan.spread(values)) for name, values in profiles.items()}, attrs=attrs)


def _read_levels(file: h5py.File) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The ascending pressures that the spline needs, in hPa, and their indices in the file."""
    dataset = granule.variable(file, _PRESSURE.variable, ndim=1)
    if dataset.size > MAX_LEVELS:
        raise BadInputError(Refusal.TOO_LARGE, f"it has {dataset.size} levels; the limit is {MAX_LEVELS}")
    pressure = _packing(dataset, _PRESSURE).unpack(dataset[:]).astype(np.float64)
    order = np.arange(pressure.size)[:: 1 if pressure[0] < pressure[-1] else -1]
    used = order[max(0, np.count_nonzero(pressure < PRESSURE_LEVELS.min()) - _LEVELS_ABOVE) :]
    pressure = pressure[used]
    ordered = pressure.size >= 3 and (np.diff(pressure) > 0).all()
    if not (ordered and 0 < pressure[0] <= 300 and 850 <= pressure[-1] <= _PRESSURE.high):
        cause = "pressure_levels do not run in order through the troposphere"
        raise BadInputError(Refusal.IMPLAUSIBLE, f"{cause}; check its 'scale_factor' and 'units'")
    return pressure, used


def _layout(datasets: list[h5py.Dataset], levels: int) -> tuple[bool, tuple[int, int]]:
    """Whether the level axis comes first, and the image's shape."""
    shape = datasets[0].shape
    if any(dataset.shape != shape for dataset in datasets) or levels not in (shape[0], shape[2]):
        shapes = [dataset.shape for dataset in datasets]
        raise BadInputError(Refusal.AMBIGUOUS, f"profiles of {shapes} do not fit {levels} pressure_levels")
    return (False, shape[:2]) if shape[2] == levels else (True, shape[1:])


def _plain(unit: str) -> str:
    """One spelling for "g kg-1", "g·kg⁻¹", "[g/Kg]" and "g per kg", and for "°C", "℃" and "deg_C"."""
    plain = unicodedata.normalize("NFKC", unit).lower().replace("\N{MINUS SIGN}", "-").replace(" per ", "/")
    plain = re.sub(r"[\s^*_·()\[\]{}]|\.(?!\d)", "", plain.replace("°", "deg"))
    return re.sub(r"^(k?g)(k?g)-1$", r"\1/\2", plain)


def _packing(dataset: h5py.Dataset, quantity: _Quantity) -> _Packing:
    units = text(dataset, "units")
    conversion = quantity.units.get(_plain(units))
    if conversion is None:
        cause = f"the attribute 'units' of {quantity.variable} is {units!r}"
        raise BadInputError(Refusal.AMBIGUOUS, f"{cause}, not one of {', '.join(quantity.units)}")
    is_float = dataset.dtype.kind == "f"
    # Whole numbers can be levels as they are, but never profiles.
    scale = number(dataset, "scale_factor", default=1 if is_float or quantity is _PRESSURE else None)
    offset = number(dataset, "add_offset", default=0)
    fill = np.ravel(dataset.attrs.get("_FillValue", dataset.fillvalue or math.nan))[0]
    low, high = dataset.attrs.get("valid_range", (-math.inf, math.inf))
    low, high = (
        np.ravel(dataset.attrs.get(f"valid_{end}", limit))[0] for end, limit in (("min", low), ("max", high))
    )
    factor, shift = conversion
    return _Packing(scale * factor, offset * factor + shift, fill, (low, high))


def _blend(levels: list[NDArray[Any]], packing: _Packing, name: str, plan: Plan) -> NDArray[np.float32]:
    variable, _, low, high = QUANTITIES[name]
    blended, present, impossible = [], 0, 0
    for stored in levels:
        values = packing.unpack(stored)
        wrong = (values < low) | (values > high)
        present += values.size - int(np.count_nonzero(np.isnan(values)))
        impossible += int(np.count_nonzero(wrong))
        values[wrong] = np.nan
        blended.append(plan.blend(values))
    if impossible > _IMPOSSIBLE_SHARE * present:
        cause = f"{impossible / present:.0%} of {variable} is outside {round(low)} to {high:g}"
        remedy = "check its 'scale_factor', 'add_offset', '_FillValue' and 'units'"
        raise BadInputError(Refusal.IMPLAUSIBLE, f"{cause}; {remedy}")
    return np.stack(blended)


def _check_sense(temperature: NDArray[Any], mixing_ratio: NDArray[Any], humidity: NDArray[Any]) -> None:
    """Catch what leaves each value possible: levels upside down, and humidity off by a power of ten."""
    step = max(1, temperature.shape[1] // 500)
    temperature, mixing_ratio, humidity = (
        values[:, ::step] for values in (temperature, mixing_ratio, humidity)
    )
    lower, upper = PRESSURE_LEVELS >= 500, PRESSURE_LEVELS <= 250
    # Comparisons with the NaN of an empty layer are false.
    if _mean(temperature[lower]) + 5 < _mean(temperature[upper]) or (
        2 * _mean(mixing_ratio[lower]) < _mean(mixing_ratio[upper])
    ):
        cause = "the air is warmer or moister above 250 hPa than below 500 hPa"
        raise BadInputError(Refusal.IMPLAUSIBLE, f"{cause}; check the order of pressure_levels")
    implied = relative_humidity_from_mixing_ratio(PRESSURE_LEVELS[:, None], temperature, mixing_ratio)
    expected, given = _mean(implied[lower]), _mean(humidity[lower])
    if expected > 8 * given or given > 8 * expected:
        cause = f"RH_profile averages {given:.3g} % where T_profile and Q_profile give {expected:.3g} %"
        raise BadInputError(Refusal.IMPLAUSIBLE, f"{cause}; check their 'scale_factor' and 'units'")


def _mean(values: NDArray[Any]) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if known.size else math.nan
