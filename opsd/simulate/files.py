"""Simulated granules and references on disk, in the real layouts."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

from opsd.errors import UsageError
from opsd.formats.sondes import Sounding
from opsd.imagers.agri import disk_view
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.tropopause.fields import grid_of, in_view
from opsd.pipelines.tropopause.pipeline import AMI_CHANNELS
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.pipelines.tropopause.training.references import stamps
from opsd.science.grids import PRESSURE_LEVELS, Grid, profile_grid, regular_grid
from opsd.science.navigation import View
from opsd.science.regridding import plan_grid
from opsd.simulate import agri, ami
from opsd.simulate.fields import Gridded, sample
from opsd.simulate.observations import retrieved_profiles, soundings
from opsd.simulate.radiances import CHANNELS, LONGITUDES, NOISE, brightness_temperatures
from opsd.simulate.references import write_era5_profiles, write_era5_vorticity, write_igra, write_merra2
from opsd.simulate.waves import generator
from opsd.simulate.weather import Array, Weather, weather
from opsd.times import floor_hour, hours

# Granules' names are read for years that start with 2.
_YEARS = range(2001, 2200)
MAX_DAYS = 3660
# The pixels of the small AMI files, in km at the sub-satellite point: the real ones have 2 and 6.
_CHANNEL_KM, _PROFILE_KM = 6, 12
# Degrees from the sub-satellite point to the limb, and from a grid to the furthest pixel that it reads.
_LIMB, _MARGIN = 82, 1
_STRIP_PIXELS = 500_000
_ERA5_STEP = 0.25

Progress = Callable[[str, int, int], None]


def simulate(
    pipeline: str,
    start: datetime,
    end: datetime,
    out: Path,
    seed: int = 0,
    settings: Any = None,
    *,
    granules: bool = True,
    references: bool = True,
    full_disk: bool = False,
    satellite: str | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> list[Path]:
    """Write each whole hour of [start, end) to `out`/granules and `out`/references, and return the files.

    Only the surroundings of the product's grid are filled, unless `full_disk` is set.
    """
    satellite = _checked_satellite(pipeline, satellite, settings)
    if start.year not in _YEARS or end.year not in _YEARS or end - start > timedelta(days=MAX_DAYS):
        raise UsageError(f"simulate at most {MAX_DAYS} days, within the years {_YEARS[0]} to {_YEARS[-1]}")
    slots = list(hours(start, end))
    if not slots:
        raise UsageError("no whole hour lies between --from and --to, which is exclusive")
    if pipeline == "tropopause":
        settings = settings or TropopauseSettings()
        _check_view(settings, satellite)
        scans = (_scan(out / "granules", slot, seed, settings, satellite, full_disk) for slot in slots)
        truth = _tropopause_references(out / "references", slots, seed, settings)
    else:
        box = settings or ProfileSettings()
        grid = profile_grid(box.south, box.north, box.west, box.east)
        scans = (_profile_granules(out / "granules", slot, seed, grid, full_disk) for slot in slots)
        truth = _profile_references(out / "references", slots, seed, grid)
    written: list[Path] = []
    for stage, wanted, hourly in (("granules", granules, scans), ("references", references, truth)):
        for done, paths in enumerate(hourly if wanted else (), 1):
            written += paths
            progress(stage, done, len(slots))
    return written


def _checked_satellite(pipeline: str, satellite: str | None, settings: Any) -> str:
    if find_pipeline(pipeline).name == "stations":
        raise UsageError(
            "stations are not simulated: their bundled model is trained on real data and serves real files; "
            "`opsd demo` runs it on a real station"
        )
    choices = list(LONGITUDES) if pipeline == "tropopause" else ["GK2A"]
    usual = "GK2A" if getattr(settings, "imager", None) == "ami" else choices[0]
    if satellite is not None and satellite.upper() not in choices:
        raise UsageError(f"{pipeline} is simulated for {' or '.join(choices)}, not for {satellite!r}")
    return (satellite or usual).upper()


def _check_view(settings: TropopauseSettings, satellite: str) -> None:
    if not in_view(grid_of(settings), LONGITUDES[satellite]).any():
        raise UsageError(f"{satellite} sees the whole box too obliquely; choose another with --satellite")


def _scan(
    folder: Path, slot: datetime, seed: int, settings: TropopauseSettings, satellite: str, full_disk: bool
) -> list[Path]:
    start, grid = settings.scan_time(slot), grid_of(settings)
    if satellite == "GK2A":
        lattice, area = _ami_extent(grid, full_disk)
        return _ami_channels(folder, start, seed, weather(seed, start, lattice), lattice, area, AMI_CHANNELS)
    lattice = _lattice(grid, LONGITUDES[satellite] if full_disk else None)
    clean = brightness_temperatures(weather(seed, start, lattice), lattice, satellite)
    # No disk starts at half past.
    scan = "REGC" if settings.scan_minute else "DISK"
    disk = disk_view(LONGITUDES[satellite])
    window = agri.SCANS[scan][0] if full_disk else plan_grid(disk, grid).window
    images = _pixels(lattice, clean, disk.crop(window))
    fields = {
        channel: _noisy(image, generator(seed, channel, start))
        for channel, image in zip(CHANNELS[satellite], images, strict=True)
    }
    return [agri.write_agri(folder, start, fields, satellite=satellite, scan=scan, window=window)]


def _ami_channels(
    folder: Path,
    start: datetime,
    seed: int,
    state: Weather,
    lattice: Grid,
    area: ami.Area,
    wanted: Sequence[str],
) -> list[Path]:
    images = _pixels(lattice, brightness_temperatures(state, lattice, "GK2A"), area.view)
    return [
        ami.write_channel(folder, start, channel, _noisy(pixels, generator(seed, channel, start)), area)
        for channel, pixels in zip(CHANNELS["GK2A"], images, strict=True)
        if channel in wanted
    ]


def _ami_extent(grid: Grid, full_disk: bool) -> tuple[Grid, ami.Area]:
    """Where the weather is worked out, and where the channels show it."""
    if full_disk:
        return _lattice(grid, LONGITUDES["GK2A"]), ami.VIEWS["fd020ge"]
    return _lattice(grid, None), ami.sector(grid, _CHANNEL_KM)


def _profile_granules(folder: Path, slot: datetime, seed: int, grid: Grid, full_disk: bool) -> list[Path]:
    near = _lattice(grid, None)
    lattice, image = _ami_extent(grid, full_disk)
    sounder = ami.VIEWS["fd060ge"] if full_disk else ami.sector(grid, _PROFILE_KM)
    state = weather(seed, slot, lattice)
    paths = _ami_channels(folder, slot, seed, state, lattice, image, CHANNELS["GK2A"])
    (cloud,) = _pixels(lattice, state.cloudiness[None], image.view)
    paths.append(ami.write_cloud_mask(folder, slot, cloud, image))
    # Profiles for a whole disk would take gigabytes, so they are filled round the grid only.
    retrieved = retrieved_profiles(weather(seed, slot, near) if full_disk else state, seed, slot, near)
    temperature, mixing_ratio, humidity = (
        Gridded(near.lat, near.lon, values) for values in retrieved.values()
    )
    window = sounder.window(grid)
    # The required file comes last, so that a daemon never sees an hour half delivered.
    last = ami.write_profiles(
        folder, slot, PRESSURE_LEVELS, temperature, mixing_ratio, humidity, sounder, window=window
    )
    return [*paths, last]


def _pixels(lattice: Grid, planes: Array, view: View) -> Array:
    """Strip by strip, since navigating a whole disk at once takes gigabytes."""
    rows, columns = view.shape
    images = np.empty((len(planes), rows, columns), np.float32)
    height = _STRIP_PIXELS // columns
    for top in range(0, rows, height):
        strip = slice(top, min(top + height, rows))
        images[:, strip] = sample(
            Gridded(lattice.lat, lattice.lon, planes), view.crop((strip, slice(0, columns)))
        )
    return images


def _noisy(image: Array, noise: np.random.Generator) -> Array:
    return image + NOISE * noise.standard_normal(image.shape, np.float32)


def _lattice(grid: Grid, disk_longitude: float | None) -> Grid:
    """The grid's own nodes, continued beyond it, so that granules show the weather of direct scenes."""
    axes = []
    for nodes, centre in ((grid.lat, 0), (grid.lon, disk_longitude or 0)):
        low, high = (nodes[0], nodes[-1]) if disk_longitude is None else (centre - _LIMB, centre + _LIMB)
        step = nodes[1] - nodes[0]
        first, last = np.floor((low - _MARGIN - nodes[0]) / step), np.ceil((high + _MARGIN - nodes[0]) / step)
        axes.append(nodes[0] + step * np.arange(first, last + 1))
    return Grid(f"round {grid.name}, disk at {disk_longitude}", *axes)


def _tropopause_references(
    folder: Path, slots: Sequence[datetime], seed: int, settings: TropopauseSettings
) -> Iterator[list[Path]]:
    done: set[datetime] = set()
    label, grid, era5_grid = settings.label or "merra2", grid_of(settings), _era5_grid(settings)
    for slot in slots:
        needed = set(stamps(settings.scan_time(slot), label))
        if label == "merra2":
            needed = {floor_hour(stamp).replace(hour=0) for stamp in needed}
            yield [write_merra2(folder, day, seed, grid) for day in sorted(needed - done)]
        else:
            yield [write_era5_vorticity(folder, hour, seed, era5_grid) for hour in sorted(needed - done)]
        done = needed


def _era5_grid(settings: TropopauseSettings) -> Grid:
    """Its latitudes include MERRA-2's, but its longitudes do not."""
    south, north, west, east = settings.nodes
    west, east = west - west % _ERA5_STEP, east + -east % _ERA5_STEP
    return regular_grid(south, north, west, east, _ERA5_STEP, _ERA5_STEP)


def _profile_references(
    folder: Path, slots: Sequence[datetime], seed: int, grid: Grid
) -> Iterator[list[Path]]:
    ascents: list[Sounding] = []
    for slot in slots:
        state = weather(seed, slot, grid)
        paths = write_era5_profiles(folder, slot, state, grid)
        ascents += soundings(state, seed, slot, grid)
        if slot == slots[-1] or (slot + timedelta(hours=1)).month != slot.month:
            paths += write_igra(folder, ascents)
            ascents = []
        yield paths
