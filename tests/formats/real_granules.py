"""The real FY-4B scene in the Level 1 layout, and what it should give without any of opsd's code."""

from datetime import UTC, datetime

import h5py
import numpy as np
from scipy.interpolate import RegularGridInterpolator

from opsd.simulate.agri import write_agri

FY4B_START = datetime(2025, 2, 26, 7, tzinfo=UTC)


def _fy4b_scene(real_data):
    with h5py.File(real_data / "fy4" / "fy4b_20250226T0700_tbb_tibet.h5") as file:
        kelvin = {name: image[:] * 0.01 for name, image in file.items()}
        first = int(file.attrs["first_line"]), int(file.attrs["first_column"])
    return kelvin, tuple(slice(at, at + size) for at, size in zip(first, kelvin["C09"].shape, strict=True))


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
