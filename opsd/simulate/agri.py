"""Write AGRI Level 1 files in the layouts of FY-4A and FY-4B."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from opsd.imagers.agri import CHANNELS, COUNTS, DISK_SIZE, WAVELENGTHS, disk_view
from opsd.science.grids import TROPOPAUSE_GRID
from opsd.science.navigation import Window
from opsd.science.regridding import plan_grid
from opsd.simulate.fields import Field, sample, to_counts
from opsd.storage.atomic import replacing

LONGITUDES = {"FY-4A": 104.7, "FY-4B": 105.0}
DISK: Window = slice(0, DISK_SIZE), slice(0, DISK_SIZE)
# Each kind of scan's part of the disk, and its length in seconds.
SCANS: dict[str, tuple[Window, int]] = {
    "DISK": (DISK, 899),
    "REGC": ((slice(183, 1275), slice(0, DISK_SIZE)), 257),
    "REGX": ((slice(300, 900), slice(200, 2000)), 564),
}
# Real files' chunks are not known. Small ones keep a partly written disk small.
STORAGE = {"chunks": (229, 229), "compression": "gzip", "compression_opts": 1}
_SPACE, _INVALID = 65535, 65534


def write_agri(
    folder: Path,
    start: datetime,
    temperatures: Mapping[str, Field],
    *,
    satellite: str = "FY-4A",
    longitude: float | None = None,
    scan: str = "DISK",
    simulated: bool = True,
    sector: Window | None = None,
    window: Window | None = None,
    tables: Mapping[str, NDArray[Any]] | None = None,
    storage: Mapping[str, Any] = STORAGE,
) -> Path:
    """Write brightness temperatures, by channel, and return the file.

    The image is the `sector` of the disk, by default the usual one of the scan. Only the `window` of the
    disk is filled, by default the pixels around the tropopause grid. `storage` goes to h5py.
    """
    longitude = LONGITUDES[satellite] if longitude is None else longitude
    sector, seconds = sector or SCANS[scan][0], SCANS[scan][1]
    end = start + timedelta(seconds=seconds)
    disk = disk_view(longitude)
    rows, columns = (
        slice(max(part.start, whole.start), min(part.stop, whole.stop))
        for part, whole in zip(window or plan_grid(disk, TROPOPAUSE_GRID).window, sector, strict=True)
    )
    filled = disk.crop((rows, columns))
    place = tuple(
        slice(part.start - whole.start, part.stop - whole.start)
        for part, whole in zip((rows, columns), sector, strict=True)
    )
    path = folder / (
        f"{satellite.replace('-', '')}-_AGRI--_N_{scan}_{round(longitude * 10):04d}E_L1-_FDI-_MULT_NOM_"
        f"{start:%Y%m%d%H%M%S}_{end:%Y%m%d%H%M%S}_4000M_V0001.HDF"
    )
    data, calibration, order = ("Data/", "Calibration/", ">") if satellite == "FY-4B" else ("", "", "<")
    with replacing(path) as partial, h5py.File(partial, "w") as file:
        _describe(file, _header(satellite, longitude, scan, sector, start, end))
        if simulated:
            file.attrs["opsd_simulated"] = 1
        for channel, wavelength in zip(CHANNELS[satellite], WAVELENGTHS[satellite], strict=True):
            table = tables[channel] if tables else _table(wavelength)
            shape = disk.crop(sector).shape
            name = f"{data}NOMChannel{channel[1:]}"
            image = file.create_dataset(name, shape, f"{order}u2", fillvalue=_SPACE, **storage)
            if min(filled.shape) > 0:
                usable = np.append(np.nan, table[1:])
                image[place] = to_counts(sample(temperatures[channel], filled), usable, _INVALID)
            entries = file.create_dataset(f"{calibration}CALChannel{channel[1:]}", None, f"{order}f4", table)
            band = {
                "Slope": np.float32(1),
                "Intercept": np.float32(0),
                "center_wavelength": f"{wavelength}um",
            }
            _describe(image, band | {"FillValue": np.uint16(_SPACE), "units": "DN"})
            _describe(entries, band | {"FillValue": np.float32(-65535), "units": "NUL"})
            image.attrs["valid_range"] = np.array([0, COUNTS - 1], np.uint16)
            entries.attrs["valid_range"] = np.array([100, 500], np.float32)
    return path


@cache
def _table(wavelength: float) -> NDArray[np.float32]:
    """Temperatures for a radiance that falls in step with the count, as in the real tables."""
    photon_kelvin = 14387.77 / wavelength
    hottest = 305 if wavelength < 7 else 325 if wavelength < 8 else 340
    share = np.maximum(1 - np.arange(COUNTS) / 4085, 1e-5)
    return (photon_kelvin / np.log1p(np.expm1(photon_kelvin / hottest) / share)).astype(np.float32)


def _header(
    satellite: str, longitude: float, scan: str, sector: Window, start: datetime, end: datetime
) -> dict[str, Any]:
    rows, columns = sector
    header: dict[str, Any] = {
        "Satellite Name": "FY4A" if satellite == "FY-4A" else satellite,
        "Sensor Name": "AGRI",
        "Sensor Identification Code": "AGRI",
        "Dataset Name": "MULT",
        "OBIType": scan,
        "NOMCenterLon": np.float32(longitude),
        "NOMCenterLat": np.float32(0),
        "NOMSatHeight": np.float32(35786000),
        "dEA": 6378.14 if satellite == "FY-4A" else 6378137.0,
        "dObRecFlat": 298.257223563,
        "dSamplingAngle": 112.0,
        "dSteppingAngle": 112.0,
        "Begin Line Number": np.uint16(rows.start),
        "End Line Number": np.uint16(rows.stop - 1),
        "Begin Pixel Number": np.uint16(columns.start),
        "End Pixel Number": np.uint16(columns.stop - 1),
        "RegLength": np.float32(rows.stop - rows.start),
        "RegWidth": np.float32(columns.stop - columns.start),
    }
    for edge, time in (("Beginning", start + timedelta(seconds=2.347)), ("Ending", end)):
        header[f"Observing {edge} Date"] = f"{time:%Y-%m-%d}"
        header[f"Observing {edge} Time"] = time.time().isoformat("milliseconds")
    return header


def _describe(node: h5py.File | h5py.Dataset, attributes: Mapping[str, Any]) -> None:
    """Text as bytes and numbers as arrays of one, as the ground segment writes them."""
    for name, value in attributes.items():
        node.attrs[name] = np.bytes_(value) if isinstance(value, str) else np.array([value])
