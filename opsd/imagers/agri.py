"""FY-4A and FY-4B AGRI Level 1 at 4 km."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from opsd.errors import BadInputError, Refusal
from opsd.imagers import granule
from opsd.imagers.inspection import read_kelvin
from opsd.science.grids import Grid
from opsd.science.navigation import View, satellite_view

# From 6.25 um to the carbon dioxide band. FY-4B has a third water vapour band, which shifts later numbers.
CHANNELS = {
    "FY-4A": ("C09", "C10", "C11", "C12", "C13", "C14"),
    "FY-4B": ("C09", "C10", "C11", "C12", "C13", "C14", "C15"),
}
# In um.
WAVELENGTHS = {
    "FY-4A": (6.25, 7.1, 8.5, 10.7, 12.0, 13.5),
    "FY-4B": (6.25, 6.95, 7.42, 8.55, 10.8, 12.0, 13.3),
}
DISK_SIZE = 2748
COUNTS = 4096
# The files' own sampling angles are rounded, which would misplace 40N by two lines.
_NADIR, _FACTOR = 1373.5, 10233137
# Under half the spacing of the China sectors.
_TIME_TOLERANCE = timedelta(minutes=2)


def disk_view(longitude: float) -> View:
    return satellite_view(longitude, (DISK_SIZE, DISK_SIZE), (_NADIR, _NADIR), (_FACTOR, _FACTOR))


def read_agri(path: Path, grid: Grid, named_start: datetime) -> xr.DataArray:
    """Brightness temperature (channel, lat, lon) in K, NaN where a contributing pixel is invalid."""
    with granule.open_granule(path) as file:
        satellite, start = _satellite(file), _start(file)
        granule.check_time(start, named_start, _TIME_TOLERANCE)
        numbers = [channel[1:] for channel in CHANNELS[satellite]]
        images = [granule.variable(file, f"NOMChannel{n}", f"Data/NOMChannel{n}", kinds="u") for n in numbers]
        # Single precision reads 104.7 as 104.69999695.
        longitude = round(granule.number(file, "NOMCenterLon", 0, 180), 3)
        plan = granule.plan_for(_view(file, longitude, images), grid)
        tables = [_table(file, n) for n in numbers]
        kelvin = read_kelvin(dict(zip(CHANNELS[satellite], images, strict=True)), tables, plan)
        attrs = {"satellite": satellite, "longitude": longitude, "start": start}
        attrs |= granule.provenance(file)
    return xr.DataArray(kelvin, dims=("channel", "lat", "lon"), attrs=attrs)


def _satellite(file: h5py.File) -> str:
    name = granule.text(file, "Satellite Name")
    satellite = name.upper().replace("-", "").replace("FY", "FY-")
    sensor = granule.text(file, "Sensor Name", "AGRI")
    if satellite not in CHANNELS or sensor.upper() != "AGRI":
        raise BadInputError(Refusal.FOREIGN, f"it is from {sensor!r} on {name!r}, not AGRI on FY-4A or FY-4B")
    return satellite


def _start(file: h5py.File) -> datetime:
    stamp = "T".join(granule.text(file, f"Observing Beginning {part}") for part in ("Date", "Time"))
    try:
        return datetime.fromisoformat(stamp).replace(tzinfo=UTC)
    except ValueError:
        cause = f"the attributes 'Observing Beginning Date' and 'Time' give {stamp!r}, which is not a time"
        raise BadInputError(Refusal.IMPLAUSIBLE, cause) from None


def _view(file: h5py.File, longitude: float, images: list[h5py.Dataset]) -> View:
    shapes = {image.shape for image in images}
    if max(map(max, shapes)) > DISK_SIZE:
        cause = f"its images are {max(shapes)}, and a whole disk at 4 km has only {DISK_SIZE} pixels a side"
        raise BadInputError(Refusal.TOO_LARGE, cause)
    top, bottom, left, right = (
        int(granule.number(file, f"{end} {axis} Number", 0, DISK_SIZE - 1))
        for axis in ("Line", "Pixel")
        for end in ("Begin", "End")
    )
    view = disk_view(longitude).crop((slice(top, bottom + 1), slice(left, right + 1)))
    if shapes != {view.shape}:
        cause = f"its begin and end numbers span {view.shape} pixels, but its images are {sorted(shapes)}"
        raise BadInputError(Refusal.AMBIGUOUS, f"{cause}, so they cannot be placed")
    return view


def _table(file: h5py.File, number: str) -> NDArray[np.float32]:
    name = f"CALChannel{number}"
    # Counts above 4095 are fill, even where a longer table gives them a temperature.
    table = granule.kelvin_table(granule.variable(file, name, f"Calibration/{name}", ndim=1)[:COUNTS])
    if np.isnan(table[:COUNTS]).all():
        raise BadInputError(Refusal.IMPLAUSIBLE, f"{name} is not a table of temperatures in K")
    return table
