"""The real FY-4B scene and GK2A window, and what they should give without any of opsd's code."""

import json
import shutil
from datetime import UTC, datetime

import h5py
import numpy as np
from pyproj import Geod
from scipy.interpolate import RegularGridInterpolator

from opsd.imagers.ami import CALIBRATIONS, read_channel, read_view, word_table
from opsd.science.grids import Grid
from opsd.simulate.agri import write_agri

FY4B_START = datetime(2025, 2, 26, 7, tzinfo=UTC)
TYPHOON_HOUR = datetime(2023, 8, 9, tzinfo=UTC)
TYPHOON_BOX = {"south": 20.5, "north": 29.5, "west": 142.5, "east": 151}
GK2A_WINDOW = "gk2a_ami_le1b_ir105_fd020ge_202609281200.nc"
# NSMC's formula: latitude, longitude, then line and column from 104.7E and from 105.0E.
NSMC_TABLE = np.array(
    [
        [26, 70, 713.282, 595.310, 713.618, 589.823],
        [26, 104, 692.304, 1356.289, 692.314, 1348.913],
        [40, 70, 423.100, 721.334, 423.498, 716.680],
        [40, 104, 398.524, 1359.152, 398.535, 1353.004],
        [29.76, 99.62, 607.054, 1253.710, 607.118, 1246.666],
    ]
).T


def _fy4b_scene(real_data):
    with h5py.File(real_data / "fy4" / "fy4b_20250226T0700_tbb_tibet.h5") as file:
        kelvin = {name: image[:] * 0.01 for name, image in file.items()}
        first = int(file.attrs["first_line"]), int(file.attrs["first_column"])
    return kelvin, tuple(slice(at, at + size) for at, size in zip(first, kelvin["C09"].shape, strict=True))


def real_images(real_data):
    """For FY-4B's scene and GK2A's typhoon: each channel's pixels in K, and about their size in km."""
    typhoon = {}
    for channel, calibration in CALIBRATIONS.items():
        (path,) = real_data.glob(f"gk2a/original_la/*_{channel}_*.nc")
        with h5py.File(path) as file:
            typhoon[channel] = word_table(calibration).take(file["image_pixel_values"][:], mode="clip")
    return {"FY-4B": (_fy4b_scene(real_data)[0], 4.8), "GK2A": (typhoon, 2.4)}


def squares(images, side):
    """Overlapping parts of (..., line, column), from corner to corner."""
    tops, lefts = (np.linspace(0, size - side, 3 * size // side).astype(int) for size in images.shape[-2:])
    return [images[..., top : top + side, left : left + side] for top in tops for left in lefts]


def wrap_fy4b(real_data, folder):
    """Write the scene as a disk of 2025-02-26 07:00, not marked as simulated, and return its path."""
    kelvin, window = _fy4b_scene(real_data)
    # Each falling table holds exactly the temperatures that occur, so wrapping loses nothing.
    tables = {name: np.full(4096, -65535, np.float32) for name in kelvin}
    for name, table in tables.items():
        occurring = np.unique(kelvin[name])[::-1]
        table[1 : 1 + occurring.size] = occurring
    options = {"satellite": "FY-4B", "simulated": False, "window": window, "tables": tables}
    return write_agri(folder, FY4B_START, kelvin, **options)


def fy4b_expected(real_data, lat, lon):
    """(channel, lat, lon) by NSMC's line and column formula and scipy's interpolation."""
    kelvin, window = _fy4b_scene(real_data)
    a, b = 6378.137, 6356.7523
    east, north = np.meshgrid(np.radians(np.asarray(lon) - 105.0), np.radians(lat))
    normal = a**2 / np.hypot(a * np.cos(north), b * np.sin(north))
    depth, y = 42164 - normal * np.cos(north) * np.cos(east), normal * np.cos(north) * np.sin(east)
    z = normal * (b / a) ** 2 * np.sin(north)
    angles = np.stack([-np.arcsin(z / np.sqrt(depth**2 + y**2 + z**2)), np.arctan(y / depth)], axis=-1)
    pixels = 1373.5 + np.degrees(angles) * 10233137 / 65536
    axes = [np.arange(part.start, part.stop) for part in window]
    return np.stack([RegularGridInterpolator(axes, image)(pixels) for image in kelvin.values()])


def restamp_gk2a(real_data, folder):
    """Copy the ten original files of the typhoon as if they were of the hour, 34 minutes earlier."""
    paths = []
    for original in sorted((real_data / "gk2a" / "original_la").glob("*.nc")):
        path = shutil.copyfile(original, folder / original.name.replace("0034.nc", "0000.nc"))
        with h5py.File(path, "r+") as file:
            for end in ("start", "end"):
                file.attrs[f"observation_{end}_time"] -= 34 * 60
        paths.append(path)
    return paths


def gk2a_errors(real_data):
    """The reader's absolute errors in K and in metres, at each pixel that has published values."""
    path, errors = real_data / "gk2a" / GK2A_WINDOW, []
    with h5py.File(path) as file:
        view = read_view(file, (12, 24))
    for pixel in json.loads((real_data / "gk2a" / "expected.json").read_text())[GK2A_WINDOW]["pixels"]:
        lat, lon = view.to_degrees(pixel["row"], pixel["col"])
        metres = Geod(ellps="WGS84").inv(lon, lat, pixel["lon"], pixel["lat"])[2]
        # A hair inside, so that rounding cannot put a corner pixel off the image.
        inside = view.to_degrees(
            np.clip([pixel["row"]], 1e-6, 11 - 1e-6), np.clip([pixel["col"]], 1e-6, 23 - 1e-6)
        )
        image = read_channel(path, Grid(str(pixel), *inside), "ir105", datetime(2026, 9, 28, 12, tzinfo=UTC))
        errors.append((abs(image.item() - pixel["bt_table"]), metres))
    return np.transpose(errors)
