"""From granule to grid, beside satpy with its fastest resampler. Each side may use every core."""

import multiprocessing
import tempfile
import warnings
from pathlib import Path

import numpy as np

from benchmarks.harness import Result, best_of, peak_memory_mb
from benchmarks.steps.full_granules import agri_disk, ami_disks, profile_file
from opsd.imagers.agri import CHANNELS
from opsd.imagers.ami import CALIBRATIONS
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.science.grids import TROPOPAUSE_GRID, profile_grid

SETTINGS = {"tropopause": TropopauseSettings(), "profiles": ProfileSettings()}


def read(name, path):
    pipeline, settings = find_pipeline(name), SETTINGS[name]
    return pipeline.intake.reader().read_input(path, pipeline.intake.identify(path.name, settings), settings)


def satpy_read(reader, paths, channels, grid, resampler, **options):
    """(channel, lat, lon), computed in one dask graph."""
    import dask
    from pyresample import create_area_def
    from satpy import Scene

    lat, lon = (grid.lat[1] - grid.lat[0]) / 2, (grid.lon[1] - grid.lon[0]) / 2
    extent = grid.lon[0] - lon, grid.lat[0] - lat, grid.lon[-1] + lon, grid.lat[-1] + lat
    with warnings.catch_warnings(action="ignore"):
        area = create_area_def("grid", "EPSG:4326", shape=grid.shape, area_extent=extent)
        scene = Scene(list(map(str, paths)), reader=reader)
        scene.load(list(channels))
        resampled = scene.resample(area, resampler=resampler, **options)
        return np.stack(dask.compute(*(resampled[channel].data for channel in channels)))[:, ::-1]


def fastest_satpy(reader, paths, channels, grid, ours, repeats):
    """The name and seconds of the faster resampler that gives our scene. `bilinear` is slower than both."""
    seconds = {}
    for resampler in ("gradient_search", "nearest"):

        def work(resampler=resampler):
            return satpy_read(reader, paths, channels, grid, resampler)

        try:
            theirs = work()
        except Exception as error:
            print(f"satpy's {resampler} fails on {reader}: {error!r}")
            continue
        np.testing.assert_array_less(np.nanmean(np.abs(theirs - ours)), 1.5)
        seconds[f"satpy {resampler}"] = best_of(work, repeats, warm_up=False)
    return min(seconds.items(), key=lambda item: item[1])


def satpy_agri(path):
    ours = read("tropopause", path)["brightness_temperature"].values
    return fastest_satpy("agri_fy4a_l1", [path], CHANNELS["FY-4A"], TROPOPAUSE_GRID, ours, repeats=2)


def _agri(folder, chunks, label, target=None):
    path = agri_disk(folder, chunks)
    peer, theirs = satpy_agri(path)
    ours = best_of(lambda: read("tropopause", path), 15)
    return Result(f"AGRI disk, 6 channels, {label}", ours, "s", peer, theirs, target)


def _ami(folder):
    paths = ami_disks(folder)

    def work():
        return [
            read("profiles", path)[channel].values for path, channel in zip(paths, CALIBRATIONS, strict=True)
        ]

    channels = [channel.upper() for channel in CALIBRATIONS]
    peer, theirs = fastest_satpy("ami_l1b", paths, channels, profile_grid(), np.stack(work()), repeats=1)
    ours = best_of(work)
    yield Result("AMI disk, 10 channels", ours, "s", peer, theirs, 20)
    cache = str(folder)
    cached = best_of(
        lambda: satpy_read("ami_l1b", paths, channels, profile_grid(), "nearest", cache_dir=cache), 1
    )
    yield Result("AMI disk, 10 channels", ours, "s", "satpy nearest, neighbours cached on disk", cached)


def _read_profiles_alone(path):
    return best_of(lambda: read("profiles", path), 1), peak_memory_mb()


def _profiles(folder, area, label):
    path = profile_file(folder, area)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        seconds, megabytes = pool.apply(_read_profiles_alone, (path,))
    path.unlink()
    yield Result(f"Profiles from {label}", seconds)
    yield Result(f"Profiles from {label}, peak of the process", megabytes, "MB", target=500)


def run():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield _agri(folder, (687, 687), "chunks of 687 x 687", target=25)
        yield _agri(folder, (2748, 2748), "one chunk a channel")
        yield from _ami(folder)
        yield from _profiles(folder, "fd060ge", "a 6 km disk (1.1 GB unpacked)")
        yield from _profiles(folder, "ea020lc", "a 2 km EA grid (2.5 GB unpacked)")
