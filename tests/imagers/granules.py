"""Small granules of known fields, read as the daemon reads them."""

from datetime import UTC, datetime

import h5py
import numpy as np
import pytest

from opsd.errors import BadInputError
from opsd.imagers.agri import CHANNELS
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.science.grids import profile_grid
from opsd.science.thermodynamics import mixing_ratio_from_relative_humidity
from opsd.simulate import agri, ami

SLOT = datetime(2025, 1, 15, 6, tzinfo=UTC)
BOX = ProfileSettings(south=34, north=38, west=124, east=129)
GRID = profile_grid(BOX.south, BOX.north, BOX.west, BOX.east)
NODES = np.meshgrid(GRID.lat, GRID.lon, indexing="ij")
SECTOR = ami.sector(GRID)


def kelvin(lat, lon):
    """Steep enough that a shift of one pixel shows."""
    return 260 + 20 * np.sin(lat / 3) + 15 * np.cos(lon / 4)


def atmosphere(pressure):
    """Temperature, mixing ratio and relative humidity, as functions of the place with the level first."""
    pressure = np.maximum(np.asarray(pressure, float), 30)[:, None, None]

    def temperature(lat, lon):
        return 290 * (pressure / 1000) ** 0.15 + np.sin(lat) + np.cos(lon)

    def humidity(lat, lon):
        return 20 + pressure / 20 + 5 * np.sin(lat + lon)

    def mixing_ratio(lat, lon):
        return mixing_ratio_from_relative_humidity(pressure, temperature(lat, lon), humidity(lat, lon))

    return temperature, mixing_ratio, humidity


def write_agri(folder, field=kelvin, satellite="FY-4A", start=SLOT, **options):
    return agri.write_agri(
        folder, start, dict.fromkeys(CHANNELS[satellite], field), satellite=satellite, **options
    )


def write_profiles(folder, area=SECTOR, levels=ami.AAP_LEVELS, **options):
    return ami.write_profiles(folder, SLOT, levels, *atmosphere(levels), area, **options)


def write(kind, folder, **options):
    if kind == "agri":
        return write_agri(folder, **options)
    if kind == "tqprof":
        return write_profiles(folder, **options)
    if kind == "cld":
        return ami.write_cloud_mask(folder, SLOT, lambda lat, lon: lat > 36.1, SECTOR, **options)
    return ami.write_channel(folder, SLOT, kind, kelvin, SECTOR, **options)


def read(path, settings=None):
    is_agri = "AGRI" in path.name.upper()
    pipeline = find_pipeline("tropopause" if is_agri else "profiles")
    settings = settings or (TropopauseSettings() if is_agri else BOX)
    return pipeline.intake.reader().read_input(path, pipeline.intake.identify(path.name, settings), settings)


def assert_refused(path, reason, words="", settings=None):
    with pytest.raises(BadInputError, match=words or None) as caught:
        read(path, settings)
    assert caught.value.reason == reason, caught.value


def set_attributes(path, place, changes):
    """None deletes an attribute."""
    with h5py.File(path, "r+") as file:
        for name, value in changes.items():
            if value is None:
                del file[place].attrs[name]
            else:
                file[place].attrs[name] = value
    return path


def replace_variable(path, name, **creation):
    """Store a variable anew and keep its attributes."""
    with h5py.File(path, "r+") as file:
        attributes = {key: value for key, value in file[name].attrs.items() if key != "DIMENSION_LIST"}
        del file[name]
        file.create_dataset(name, **creation).attrs.update(attributes)
    return path


def stored(path, name):
    with h5py.File(path) as file:
        return file[name][:]
