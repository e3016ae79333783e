"""Radiance at the top of the atmosphere, from layers that absorb and emit over ground that also reflects."""

from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from scripts.pretraining.optics import Array, Optics

_COLDEST, _STEPS_PER_KELVIN = 140, 10
TEMPERATURES = np.arange(_COLDEST, 380, 1 / _STEPS_PER_KELVIN)
# Molecules of dry air over a square metre for each hPa, in the cross-sections' units of 1e20.
_MOLECULES_PER_HPA = 100 / 9.80665 / 0.028964 * 6.02214e3
# Clough et al. (1992): how far an opaque layer's emission leans towards the side that it leaves by.
_LEAN = np.float32(0.278)
# Tang et al. (2018): how much of the cold sky a cloud reflects, for the share that it scatters back.
_REFLECTION = np.float32(0.4)
_ONE, _HALF, _TINY = np.float32(1), np.float32(0.5), np.float32(1e-12)


class Columns(NamedTuple):
    """Levels run from the top to the ground. A layer without thickness is passed over."""

    # (column, level): hPa, K and two mole fractions.
    pressure: Array
    temperature: Array
    vapour: Array
    ozone: Array
    # (column,): K, and the secant of the view's zenith angle.
    skin_temperature: Array
    secant: Array
    # (column, point).
    emissivity: Array


class Cloud(NamedTuple):
    """Each is (column, layer). Paths are in g/m2, and sizes index `ICE_SIZES` and `DROP_RADII`."""

    ice_path: Array
    ice_size: NDArray[np.intp]
    liquid_path: Array
    drop_size: NDArray[np.intp]


def planck(wavenumbers: Array, temperatures: Array) -> Array:
    """In mW / (m2 sr 1/cm), as (temperature, wavenumber)."""
    return 1.191042e-5 * wavenumbers**3 / np.expm1(1.4387752 * wavenumbers / temperatures[:, None])


def band_radiances(optics: Optics, columns: Columns, clouds: list[Cloud]) -> Array:
    """(cloud, column, band): each column under each of the clouds."""
    columns = Columns(*(np.ascontiguousarray(field, np.float32) for field in columns))
    ice, ice_size, liquid, drop_size = map(np.array, zip(*clouds, strict=True))
    stacked = Cloud(ice.astype(np.float32), ice_size, liquid.astype(np.float32), drop_size)
    emission = planck(optics.wavenumbers, TEMPERATURES).astype(np.float32)
    return _point_radiances(optics, emission, columns, stacked) @ optics.band_weights


def brightness_temperatures(optics: Optics, radiances: Array, responses: Array) -> Array:
    """From radiances (..., channel), given each channel's weights as (channel, band)."""
    black_body = planck(optics.band_edges.mean(axis=0), TEMPERATURES) @ responses.T
    kelvin = [np.interp(radiances[..., at], curve, TEMPERATURES) for at, curve in enumerate(black_body.T)]
    return np.stack(kelvin, axis=-1, dtype=np.float32)


@numba.njit(fastmath=True, error_model="numpy")
def _point_radiances(optics: Optics, emission: Array, columns: Columns, clouds: Cloud) -> Array:
    cases, count, layers = clouds.ice_path.shape
    points = optics.wavenumbers.size
    upward = np.zeros((cases, count, points), np.float32)
    # From space to the present level, and what comes down through that level.
    clearness, downward = np.empty((cases, points), np.float32), np.empty((cases, points), np.float32)
    gas = np.empty(points, np.float32)
    for column in range(count):
        clearness[:] = 1
        downward[:] = 0
        secant = columns.secant[column]
        for layer in range(layers):
            if columns.pressure[column, layer + 1] <= columns.pressure[column, layer]:
                continue
            _gas_depth(optics, columns, column, layer, gas)
            top = emission[_row(columns.temperature[column, layer])]
            bottom = emission[_row(columns.temperature[column, layer + 1])]
            for case in range(cases):
                at = case, column, layer
                ice_path, ice_size = clouds.ice_path[at], clouds.ice_size[at]
                liquid_path, drop_size = clouds.liquid_path[at], clouds.drop_size[at]
                ice, liquid = optics.ice[ice_size, 0], optics.liquid[drop_size, 0]
                ice_back, liquid_back = optics.ice[ice_size, 1], optics.liquid[drop_size, 1]
                up, down, clear = upward[case, column], downward[case], clearness[case]
                for point in range(points):
                    depth = secant * (gas[point] + ice_path * ice[point] + liquid_path * liquid[point])
                    back = secant * (ice_path * ice_back[point] + liquid_path * liquid_back[point])
                    passed = _transmittance(depth)
                    reflected = _REFLECTION * back / (depth + _TINY) * (_ONE - passed * passed)
                    lean = _LEAN * depth
                    middle = _HALF * (top[point] + bottom[point])
                    share = (_ONE - passed) / (_ONE + lean)
                    emitted = share * (middle + lean * top[point])
                    up[point] += clear[point] * (emitted + reflected * (down[point] - top[point]))
                    down[point] = down[point] * passed + share * (middle + lean * bottom[point])
                    # The floor keeps out denormal numbers, which are slow.
                    clear[point] = max(clear[point] * passed, _TINY)
        ground, emissivity = emission[_row(columns.skin_temperature[column])], columns.emissivity[column]
        for case in range(cases):
            leaving = emissivity * ground + (_ONE - emissivity) * downward[case]
            upward[case, column] += clearness[case] * leaving
    return upward


@numba.njit(fastmath=True, error_model="numpy")
def _gas_depth(optics: Optics, columns: Columns, column: int, layer: int, out: Array) -> None:
    """One layer's vertical optical depth at each point."""
    upper, lower = (column, layer), (column, layer + 1)
    thickness = columns.pressure[lower] - columns.pressure[upper]
    temperature = (columns.temperature[upper] + columns.temperature[lower]) / 2
    ozone = (columns.ozone[upper] + columns.ozone[lower]) / 2
    # Simpson's rule, for vapour that falls off exponentially.
    ends = columns.vapour[upper], columns.vapour[lower]
    vapour = (ends[0] + 4 * np.sqrt(ends[0] * ends[1]) + ends[1]) / 6
    # Moist air is lighter, so more molecules weigh as much.
    molecules = _MOLECULES_PER_HPA * thickness / (1 - 0.378 * vapour)

    level, above = _bracket(optics.log_pressures, -np.log(columns.pressure[upper] + thickness / 2))
    dry, moister = _bracket(optics.vapour_fractions, vapour)
    out[:] = 0
    for row, row_share in ((level, 1 - above), (level + 1, above)):
        offset = temperature - optics.reference_temperatures[row]
        cold, warmer = _bracket(optics.temperature_offsets, offset)
        for step, step_share in ((cold, 1 - warmer), (cold + 1, warmer)):
            of_air = np.float32(molecules * row_share * step_share)
            of_ozone = np.float32(of_air * ozone)
            of_drier = np.float32(of_air * vapour * (1 - moister))
            of_moister = np.float32(of_air * vapour * moister)
            air, o3 = optics.dry_air[row, step], optics.ozone[row, step]
            low, high = optics.vapour[row, step, dry], optics.vapour[row, step, dry + 1]
            for i in range(out.size):
                out[i] += of_air * air[i] + of_ozone * o3[i] + of_drier * low[i] + of_moister * high[i]


@numba.njit(inline="always")
def _bracket(axis: Array, value: float) -> tuple[int, float]:
    """The node of an ascending axis below a value, and the share of the way to the next."""
    below = min(max(np.searchsorted(axis, value) - 1, 0), axis.size - 2)
    return below, min(max((value - axis[below]) / (axis[below + 1] - axis[below]), 0.0), 1.0)


@numba.njit(inline="always")
def _row(temperature: float) -> int:
    return min(max(int((temperature - _COLDEST) * _STEPS_PER_KELVIN + 0.5), 0), TEMPERATURES.size - 1)


@numba.njit(inline="always")
def _transmittance(depth: np.float32) -> np.float32:
    """exp(-depth) as the 16th power of a series. Unlike numba's own, it runs on whole vectors."""
    x = min(max(depth, np.float32(0)), np.float32(16)) * np.float32(1 / 16)
    root = _ONE / (_ONE + x * (_ONE + x * (_HALF + x * (np.float32(1 / 6) + x * np.float32(1 / 24)))))
    square = root * root
    fourth = square * square
    eighth = fourth * fourth
    return eighth * eighth
