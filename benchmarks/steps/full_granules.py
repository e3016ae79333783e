"""Full-size simulated granules, noisy enough to compress as poorly as real ones."""

from datetime import UTC, datetime
from functools import cache
from itertools import product

import deflate
import h5py
import numpy as np

from opsd.imagers.agri import CHANNELS, DISK_SIZE
from opsd.imagers.ami import CALIBRATIONS, word_table
from opsd.science.thermodynamics import mixing_ratio_from_relative_humidity
from opsd.simulate import agri, ami
from opsd.simulate.fields import to_counts

SLOT = datetime(2025, 1, 15, 6, tzinfo=UTC)
_ONE_PIXEL = slice(0, 1), slice(0, 1)


@cache
def _disk(size, noise):
    """Kelvin: cloud-sized waves under pixel noise, and NaN in space."""
    axis = np.linspace(-1, 1, size, dtype=np.float32)
    waves = np.sin(37 * axis)[:, None] * np.cos(29 * axis) * 18 + np.sin(211 * axis) * 3 + 255
    kelvin = waves + noise * np.random.default_rng(0).standard_normal((size, size), np.float32)
    kelvin[axis[:, None] ** 2 + axis**2 > 0.975] = np.nan
    return kelvin


def agri_disk(folder, chunks=(687, 687)):
    """Six channels of about 7.4 MB each, as in a real FY-4B disk."""
    fields = dict.fromkeys(CHANNELS["FY-4A"], _disk(DISK_SIZE, 0.1))
    return agri.write_agri(folder, SLOT, fields, window=agri.DISK, storage=agri.STORAGE | {"chunks": chunks})


def ami_disks(folder):
    """Ten channels in KMA's own chunks; a real IR105 file has about 35 MB."""
    area, paths = ami.VIEWS["fd020ge"], []
    for channel, calibration in CALIBRATIONS.items():
        paths.append(ami.write_channel(folder, SLOT, channel, np.array(250.0), area, window=_ONE_PIXEL))
        words = to_counts(_disk(5500, 1.0), word_table(calibration)[: 2**calibration.bits], 32768)
        with h5py.File(paths[-1], "r+") as file:
            image = file["image_pixel_values"]
            for box in image.iter_chunks():
                image.id.write_direct_chunk([axis.start for axis in box], _deflated(words[box]))
    return paths


def profile_file(folder, area):
    """54 levels in netCDF's default chunks. Chunks that hold the same levels hold the same values."""
    temperature = np.maximum(290 * (ami.AAP_LEVELS / 1000) ** 0.19, 210)
    humidity = np.where(ami.AAP_LEVELS > 100, 50.0, 0.01)
    columns = (
        temperature,
        mixing_ratio_from_relative_humidity(ami.AAP_LEVELS, temperature, humidity),
        humidity,
    )
    fields = (column[:, None, None] for column in columns)
    rows, across = (size // 2 for size in ami.VIEWS[area].view.shape)
    centre = slice(rows, rows + 1), slice(across, across + 1)
    path = ami.write_profiles(folder, SLOT, ami.AAP_LEVELS, *fields, ami.VIEWS[area], window=centre)
    with h5py.File(path, "r+") as file:
        for name in ("T_profile", "Q_profile", "RH_profile"):
            profile = file[name]
            height, width, depth = profile.chunks
            column = np.pad(profile[rows, across], (0, depth))
            noise = np.random.default_rng(0).integers(0, 16, profile.chunks, np.uint16)
            for level in range(0, profile.shape[2], depth):
                chunk = _deflated(column[level : level + depth] + noise)
                for corner in product(range(0, profile.shape[0], height), range(0, profile.shape[1], width)):
                    profile.id.write_direct_chunk((*corner, level), chunk)
    return path


def _deflated(values):
    return bytes(deflate.zlib_compress(np.ascontiguousarray(values).tobytes(), 1))
