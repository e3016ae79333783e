"""GK2A AMI Level 1B infrared channels, and the navigation and time check that Level 2 shares."""

import math
import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.imagers import granule
from opsd.imagers.granule import Node, number, text
from opsd.imagers.inspection import read_kelvin
from opsd.science.grids import Grid
from opsd.science.navigation import View, lambert_view, satellite_view

LONGITUDE = 128.2
EPOCH = datetime(2000, 1, 1, 12, tzinfo=UTC)
# The values in KMA's headers.
PLANCK, LIGHT_SPEED, BOLTZMANN = 6.62606957e-34, 299792458.0, 1.3806488e-23
COEFFICIENT_NAMES = (
    "DN_to_Radiance_Gain",
    "DN_to_Radiance_Offset",
    "Teff_to_Tbb_c0",
    "Teff_to_Tbb_c1",
    "Teff_to_Tbb_c2",
)
# Half the spacing of the full disks.
_TIME_TOLERANCE = timedelta(minutes=5)
_SOURCE_STAMP = re.compile(r"gk2a_ami_\w+_(\d{12})\b", re.IGNORECASE)
_LONGITUDES = 100, 160
# LFAC and CFAC for pixels of about 100 km and 250 m.
_FACTORS = 4e5, 1.7e8


class Calibration(NamedTuple):
    bits: int
    # In 1/cm. No file holds it, and the wavelength in the header is only a label.
    wavenumber: float
    gain: float
    offset: float
    c0: float
    c1: float
    c2: float


# KMA's table v3.0. Files on Lambert grids carry no coefficients of their own.
# fmt: off
CALIBRATIONS = {
    "sw038": Calibration(14, 2612.67737352111, -0.00108296517282724, 17.699987411499,
                         -0.447843939824124, 1.00065568090389, -6.33824089912448e-08),
    "wv063": Calibration(12, 1617.60924253134, -0.0108914673328399, 44.1777038574218,
                         -1.76279494011147, 1.00414910562278, -9.83310914319385e-07),
    "wv069": Calibration(13, 1441.57542876017, -0.00818779878318309, 66.7480773925781,
                         -0.334311414359106, 1.00097359874468, -4.94603070252304e-07),
    "wv073": Calibration(13, 1365.24999202444, -0.0096982717514038, 79.0608520507812,
                         -0.0613124859696595, 1.00019008722941, -1.05863656750499e-07),
    "ir087": Calibration(13, 1164.94939285634, -0.0144806550815701, 118.050903320312,
                         -0.141418528203155, 1.00052232906885, -3.6287276076109e-07),
    "ir096": Calibration(13, 1039.96021677611, -0.0178435463458299, 145.464874267578,
                         -0.114017728158198, 1.00047380585402, -3.74931509928403e-07),
    "ir105": Calibration(13, 966.153383926055, -0.0198196955025196, 161.580139160156,
                         -0.142866448475177, 1.00064069572049, -5.50443294960498e-07),
    "ir112": Calibration(13, 891.71305730126, -0.0216744858771562, 176.713439941406,
                         -0.249111718496148, 1.00121166873756, -1.13167964011665e-06),
    "ir123": Calibration(13, 810.60900787123, -0.023379972204566, 190.649627685546,
                         -0.458113885722738, 1.00245520975535, -2.53064314720476e-06),
    "ir133": Calibration(13, 753.590621482278, -0.0243037566542625, 198.224365234375,
                         -0.0938521568527657, 1.00053982112966, -5.94913715312849e-07),
}
# fmt: on
_IR133_WAVENUMBER_V31 = 752.7924878


def read_channel(path: Path, grid: Grid, channel: str, slot: datetime) -> xr.DataArray:
    """Brightness temperature (lat, lon) in K, NaN where a contributing pixel is not flagged good."""
    with granule.open_granule(path) as file:
        image = granule.variable(file, "image_pixel_values", kinds="u")
        if (held := text(image, "channel_name").lower()) != channel:
            raise BadInputError(Refusal.MISNAMED, f"its name says {channel} but it holds {held!r}; rename it")
        check_time(file, slot)
        view = read_view(file, image.shape)
        plan = granule.plan_for(view, grid)
        table = word_table(_calibration(file, image, channel))
        (kelvin,) = read_kelvin({channel: image}, [table], plan)
        attrs = granule.provenance(file)
    # A Lambert grid does not say where the satellite was.
    projection = dict(view.projection)
    attrs["longitude"] = projection["lon_0"] if projection["proj"] == "geos" else LONGITUDE
    return xr.DataArray(kelvin, dims=("lat", "lon"), attrs=attrs)


@lru_cache(maxsize=32)
def word_table(calibration: Calibration) -> NDArray[np.float32]:
    """Kelvin for each word. One with either of the two top bits, its quality, set is clipped to NaN."""
    bits, wavenumber, gain, offset, c0, c1, c2 = calibration
    counts = np.arange(2**14) % 2**bits
    radiance = 1e-5 * (gain * counts + offset)
    radiance[(radiance <= 0) | (counts == 0)] = np.nan
    photon = PLANCK * LIGHT_SPEED * 100 * wavenumber
    effective = photon / BOLTZMANN / np.log1p(2 * photon * LIGHT_SPEED * (100 * wavenumber) ** 2 / radiance)
    return granule.kelvin_table(c0 + c1 * effective + c2 * effective**2)


def _calibration(file: h5py.File, image: h5py.Dataset, channel: str) -> Calibration:
    known = CALIBRATIONS[channel]
    bits = int(number(image, "number_of_valid_bits_per_pixel", 8, 14, default=known.bits))
    if "cfac" not in file.attrs:
        if bits != known.bits:
            cause = f"it has {bits} valid bits and no coefficients, and those built in are for {known.bits}"
            raise BadInputError(Refusal.AMBIGUOUS, cause)
        return known
    revised = channel == "ir133" and text(file, "calibration_table_version", "").startswith("v.3.1")
    wavenumber = _IR133_WAVENUMBER_V31 if revised else known.wavenumber
    limits = (-1, -1e-5), (1, 1000), (-10, 10), (0.9, 1.1), (-1e-4, 1e-4)
    coefficients = (number(file, name, *span) for name, span in zip(COEFFICIENT_NAMES, limits, strict=True))
    return Calibration(bits, wavenumber, *coefficients)


def check_time(file: h5py.File, slot: datetime) -> None:
    """Lambert and Level 2 files hold no time, except in the names of the files that they were made from."""
    if "observation_start_time" in file.attrs:
        times = [EPOCH + timedelta(seconds=number(file, "observation_start_time", 0, 1e10))]
    else:
        stamps = _SOURCE_STAMP.findall(text(file, "origianl_sourece_file", "") or text(file, "file_name", ""))
        times = [datetime.strptime(stamp, "%Y%m%d%H%M").replace(tzinfo=UTC) for stamp in stamps]
    if times:
        granule.check_time(min(times, key=lambda time: abs(time - slot)), slot, _TIME_TOLERANCE)


def read_view(file: h5py.File, shape: tuple[int, int]) -> View:
    """Level 1B keeps its navigation at the root; Level 2 on a variable, under other names."""
    node = file.get("gk2a_imager_projection", file)
    kind = text(file, "projection_type", "") if node is file else text(node, "grid_mapping_name")
    if "lambert" in kind.lower() or "standard_parallel1" in node.attrs:
        return _lambert_view(node, shape)
    if node is file:
        longitude = math.degrees(number(file, "sub_longitude", *map(math.radians, _LONGITUDES)))
        offsets, factors = ("loff", "coff"), ("lfac", "cfac")
    else:
        longitude = number(node, "longitude_of_projection_origin", *_LONGITUDES)
        offsets, factors = ("line_offset", "column_offset"), ("line_scale_factor", "column_scale_factor")
    # The offsets count from 1. Row 0 is north whatever the sign of the line factor.
    row, column = (number(node, name, -1e5, 1e5) - 1 for name in offsets)
    across = number(node, factors[1], *_FACTORS)
    down = abs(number(node, factors[0]))
    if not math.isclose(down, across, rel_tol=0.01):
        raise BadInputError(Refusal.IMPLAUSIBLE, f"the attributes {factors} do not give square pixels")
    return satellite_view(round(longitude, 4), shape, (row, column), (down, across))


def _lambert_view(node: Node, shape: tuple[int, int]) -> View:
    declared = (number(node, "image_height", default=shape[0]), number(node, "image_width", default=shape[1]))
    if declared != shape:
        cause = f"'image_height' and 'image_width' say {declared} but the image is {shape}"
        raise BadInputError(Refusal.AMBIGUOUS, f"{cause}, so it cannot be placed")
    north, east = (
        number(node, f"upper_left_{axis}") - number(node, f"false_{axis}", default=0)
        for axis in ("northing", "easting")
    )
    parallels = number(node, "standard_parallel1", 1, 89), number(node, "standard_parallel2", 1, 89)
    origin = number(node, "origin_latitude", 0, 89), number(node, "central_meridian", 60, 180)
    return lambert_view(parallels, origin, shape, (north, east), number(node, "pixel_size", 250, 1e5))
