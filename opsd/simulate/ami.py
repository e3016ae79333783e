"""Write GK2A AMI channels, cloud masks and profiles, in the satellite view and on Lambert grids.

Each writer fills the `window` of its view, by default all of it. `storage` goes to netCDF4.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from numpy.typing import NDArray

from opsd.imagers import ami
from opsd.science.grids import Grid
from opsd.science.navigation import (
    ALTITUDE,
    EQUATORIAL_RADIUS,
    POLAR_RADIUS,
    View,
    Window,
    lambert_view,
    satellite_view,
)
from opsd.science.regridding import plan_grid
from opsd.simulate.fields import Field, sample, to_counts
from opsd.storage.atomic import replacing

# RTTOV's 54 levels in hPa, which the profile product probably uses.
# fmt: off
AAP_LEVELS = np.array([
    0.005, 0.0131, 0.0304, 0.0644, 0.1263, 0.2324, 0.4052, 0.6749, 1.0801, 1.6691, 2.5011, 3.6462, 5.1864,
    7.215, 9.8368, 13.1672, 17.3308, 22.4601, 28.6937, 36.1735, 45.043, 55.4433, 67.5109, 81.3744, 97.1505,
    114.9415, 134.8318, 156.8846, 181.1394, 207.6092, 236.2784, 267.1012, 300, 334.8648, 371.5529, 409.8893,
    449.6677, 490.6516, 532.5769, 575.1538, 618.0706, 660.9965, 703.5863, 745.4841, 786.3278, 825.7546,
    863.4047, 898.9275, 931.9853, 962.2587, 989.451, 1013.2923, 1033.5436, 1050,
])
# fmt: on
STORAGE = {"zlib": True, "complevel": 1, "shuffle": False}
_FACTOR_2KM = 20425338.903339352
_OUT_OF_SCAN = 32768


@dataclass(frozen=True)
class Area:
    """A view, and its part of a file's name."""

    name: str
    view: View

    @property
    def is_lambert(self) -> bool:
        return self.name.endswith("lc")

    def window(self, grid: Grid) -> Window:
        """The pixels that a grid needs."""
        return plan_grid(self.view, grid).window


def _seen(shape: tuple[int, int], loff: float, coff: float, km: float = 2) -> View:
    return satellite_view(ami.LONGITUDE, shape, (loff - 1, coff - 1), (_FACTOR_2KM * 2 / km,) * 2)


def _disk(km: float) -> View:
    size = math.ceil(11000 / km)
    return _seen((size, size), (size + 1) / 2, (size + 1) / 2, km)


VIEWS = {
    name: Area(name, view)
    for name, view in {
        "fd020ge": _disk(2),
        "fd060ge": _disk(6),
        "ela020ge": _seen((1200, 1900), 2337.5, 1125.5),
        "la020ge": _seen((500, 500), 2089.571379176208, 314.30357081070537),
        "ea020lc": lambert_view((30, 60), (38, 126), (2600, 3000), (2599000, -2999000), 2000),
        "ko020lc": lambert_view((30, 60), (38, 126), (900, 900), (899000, -899000), 2000),
    }.items()
}


def sector(grid: Grid, km: float = 6) -> Area:
    """The smallest sector of the satellite's view that covers a grid, with pixels of under 100 km."""
    disk = _disk(km)
    return Area(f"ela{round(km * 10):03d}ge", disk.crop(plan_grid(disk, grid).window))


def write_channel(
    folder: Path,
    slot: datetime,
    channel: str,
    temperature: Field,
    view: Area,
    *,
    simulated: bool = True,
    window: Window | None = None,
    storage: Mapping[str, Any] = STORAGE,
) -> Path:
    calibration = ami.CALIBRATIONS[channel]
    path = folder / _name(f"le1b_{channel}", view.name, slot)
    axes = ("dim_y", "dim_x") if view.is_lambert else ("dim_image_y", "dim_image_x")
    rows, columns = view.view.shape
    with _create(path, dict(zip(axes, view.view.shape, strict=True)), simulated) as file:
        header = {
            "satellite_name": "GK-2A",
            "instrument_name": "AMI",
            "file_name": path.name,
            "channel_spatial_resolution": f"{int(view.name[-5:-2]) / 10}",
            "channel_center_wavelength": f"{int(channel[2:]) / 10}",
            "number_of_lines": np.int32(rows),
            "number_of_columns": np.int32(columns),
        }
        if view.is_lambert:
            header |= _lambert(view.view) | {"projection_type": "lambert_conformal_conic"}
            header["origianl_sourece_file"] = _name(f"le1b_{channel}", "fd020ge", slot)
        else:
            header |= _level1_header(view, slot, calibration)
            angle, orbit = math.radians(ami.LONGITUDE), ALTITUDE + EQUATORIAL_RADIUS
            position = file.createVariable("sc_position", "u1", (file.createDimension("dim_1", 1),))
            position.sc_position_center_pixel = [orbit * math.cos(angle), orbit * math.sin(angle), 0]
        file.setncatts(header)
        chunks = {"chunksizes": (min(rows, 1375), min(columns, 1375))} if storage.get("zlib") else {}
        image = file.createVariable("image_pixel_values", "u2", axes, **{**chunks, **storage})
        image.channel_name = channel.upper()
        image.number_of_total_bits_per_pixel = np.int32(16)
        image.number_of_valid_bits_per_pixel = np.uint8(calibration.bits)
        table = ami.word_table(calibration)[: 2**calibration.bits]
        image[window or ...] = to_counts(_sample(temperature, view, window), table, _OUT_OF_SCAN)
    return path


def write_cloud_mask(
    folder: Path,
    slot: datetime,
    cloudy: Field,
    view: Area,
    *,
    simulated: bool = True,
    window: Window | None = None,
    storage: Mapping[str, Any] = STORAGE,
) -> Path:
    """`cloudy` runs from 0 to 1: clear under 0.5, and confidently cloudy from 0.75."""
    path = folder / _name("le2_cld", view.name, slot)
    with _create_level2(path, "cld", slot, view, simulated) as (file, axes):
        mask = file.createVariable("CLD", "u1", axes, fill_value=255, **storage)
        cover = _sample(cloudy, view, window)
        mask[window or ...] = np.select([cover >= 0.75, cover >= 0.5, cover < 0.5], [0, 1, 2], 255)
        mask.setncatts(
            {"long_name": "AMI L2 Scene Analysis", "valid_min": np.uint8(0), "valid_max": np.uint8(3)}
        )
        mask.product_meanings = "0: cloud (confident), 1: cloud (low confidence), 2: clear, 3: undefined"
    return path


def write_profiles(
    folder: Path,
    slot: datetime,
    pressure: NDArray[Any],
    temperature: Field,
    mixing_ratio: Field,
    relative_humidity: Field,
    view: Area,
    *,
    simulated: bool = True,
    window: Window | None = None,
    storage: Mapping[str, Any] = STORAGE,
) -> Path:
    """Levels in hPa, and fields in K, g/kg and % with the level first. The packing is a guess at KMA's."""
    path = folder / _name("le2_tqprof", view.name, slot)
    with _create_level2(path, "tqprof", slot, view, simulated) as (file, axes):
        file.createDimension("dim_z", len(pressure))
        level_axis = file.createDimension("pressure_levels_y", len(pressure))
        levels = file.createVariable("pressure_levels", "u4", (level_axis,))
        levels[:] = np.rint(np.asarray(pressure) * 1e4)
        levels.setncatts({"units": "hPa", "scale_factor": np.float32(1e-4), "add_offset": np.float32(0)})
        for name, field, units, scale in (
            ("Q_profile", mixing_ratio, "g/kg", 0.0005),
            ("RH_profile", relative_humidity, "%", 0.01),
            ("T_profile", temperature, "K", 0.01),
        ):
            profile = file.createVariable(name, "u2", (*axes, "dim_z"), fill_value=65535, **storage)
            counts = np.rint(np.clip(_sample(field, view, window) / np.float32(scale), 0, 65000))
            profile[window or ...] = np.moveaxis(np.fmin(counts, 65535).astype(np.uint16), 0, -1)
            profile.setncatts(
                {"units": units, "scale_factor": np.float32(scale), "add_offset": np.float32(0)}
            )
            profile.setncatts({"valid_min": np.uint16(0), "valid_max": np.uint16(65000)})
    return path


def _name(item: str, area: str, slot: datetime) -> str:
    return f"gk2a_ami_{item}_{area}_{slot:%Y%m%d%H%M}.nc"


def _sample(field: Field, area: Area, window: Window | None) -> NDArray[Any]:
    return sample(field, area.view.crop(window) if window else area.view)


@contextmanager
def _create(path: Path, sizes: Mapping[str, int], simulated: bool) -> Iterator[netCDF4.Dataset]:
    with replacing(path) as partial, netCDF4.Dataset(partial, "w") as file:
        for axis, size in sizes.items():
            file.createDimension(axis, size)
        if simulated:
            file.opsd_simulated = 1
        yield file


@contextmanager
def _create_level2(
    path: Path, product: str, slot: datetime, area: Area, simulated: bool
) -> Iterator[tuple[netCDF4.Dataset, tuple[str, str]]]:
    axes = ("dim_y", "dim_x") if area.is_lambert else ("ydim", "xdim")
    with _create(path, dict(zip(axes, area.view.shape, strict=True)), simulated) as file:
        file.title = "AMI L2 CLD" if product == "cld" else "AMI L2 AAP"
        file.origianl_sourece_file = _name(
            f"le2_{product}", "fd020ge" if product == "cld" else "fd060ge", slot
        )
        projection = file.createVariable("gk2a_imager_projection", "i4")
        if area.is_lambert:
            projection.setncatts({"grid_mapping_name": "lambert_conformal_conic"} | _lambert(area.view))
        else:
            factor, loff, coff = _cgms(area.view)
            projection.setncatts(
                {
                    "grid_mapping_name": "geostationary",
                    "longitude_of_projection_origin": np.float32(ami.LONGITUDE),
                    "perspective_point_height": 35785864.0,
                    "semi_major_axis": EQUATORIAL_RADIUS,
                    "semi_minor_axis": 6356752.5,
                    "line_scale_factor": factor,
                    "column_scale_factor": factor,
                    "line_offset": loff,
                    "column_offset": coff,
                    # As in real files, though their pixels fit only y.
                    "sweep_angle_axis": "x",
                }
            )
        yield file, axes


def _cgms(view: View) -> tuple[float, float, float]:
    """The scale factor, and the line and column offsets counted from 1."""
    offsets = round(1 + view.north / view.height, 9), round(1 - view.west / view.width, 9)
    return 2**16 / math.degrees(view.width / ALTITUDE), *offsets


def _level1_header(area: Area, slot: datetime, calibration: ami.Calibration) -> dict[str, Any]:
    factor, loff, coff = _cgms(area.view)
    seconds = (slot - ami.EPOCH).total_seconds()
    return dict(zip(ami.COEFFICIENT_NAMES, calibration[2:], strict=True)) | {
        "calibration_table_version": "v.3.0_20190415",
        "light_speed": ami.LIGHT_SPEED,
        "Plank_constant_h": ami.PLANCK,
        "Boltzmann_constant_k": ami.BOLTZMANN,
        "observation_mode": area.name[:-5].upper(),
        "observation_start_time": seconds + 32.459,
        "observation_end_time": seconds + 576.108,
        "projection_type": "GEOS",
        "sub_longitude": math.radians(ami.LONGITUDE),
        "cfac": factor,
        "lfac": -factor,
        "coff": coff,
        "loff": loff,
        "nominal_satellite_height": ALTITUDE + EQUATORIAL_RADIUS,
        "earth_equatorial_radius": EQUATORIAL_RADIUS,
        "earth_polar_radius": POLAR_RADIUS,
    }


def _lambert(view: View) -> dict[str, Any]:
    projection = dict(view.projection)
    return {
        "standard_parallel1": float(projection["lat_1"]),
        "standard_parallel2": float(projection["lat_2"]),
        "origin_latitude": float(projection["lat_0"]),
        "central_meridian": float(projection["lon_0"]),
        "false_easting": 0.0,
        "false_northing": 0.0,
        "image_height": np.uint32(view.shape[0]),
        "image_width": np.uint32(view.shape[1]),
        "pixel_size": float(view.width),
        "upper_left_easting": float(view.west),
        "upper_left_northing": float(view.north),
    }
