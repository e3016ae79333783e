"""Whole commands, start-up included, at a usual size and at ten times that, on simulated input."""

import os
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from importlib.resources import files

import pandas as pd

from benchmarks.daemon.sites import Stopwatch, at_two_sizes
from opsd.times import HOUR, floor_hour
from tests.daemon.rig import TW3, Rig
from tests.pipelines.profiles.stand_in import activate_stand_in


@contextmanager
def empty_caches(folder):
    os.environ.update(NUMBA_CACHE_DIR=str(folder / "numba"), MPLCONFIGDIR=str(folder / "matplotlib"))
    try:
        yield
    finally:
        del os.environ["NUMBA_CACHE_DIR"], os.environ["MPLCONFIGDIR"]


def time_files(timed, pipeline, size, paths, scale):
    out = timed.rig.folder / "out"
    if scale == 1:
        with empty_caches(timed.rig.folder / pipeline):
            timed(f"process {pipeline}, {size}, nothing compiled", "process", pipeline, *paths, "--out", out)
        timed.rig.opsd("process", pipeline, *paths, "--out", out)
    made = timed(f"process {pipeline}, {size}", "process", pipeline, *paths, "--out", out).out.split()
    if scale == 1:
        timed(f"plot {pipeline}", "plot", made[0], "--out", out / "picture.png")


def time_satellite(folder, scale, pipeline, count):
    rig = Rig(folder).configure(f'[{pipeline}]\nsources = ["in"]', workers=2, catch_up_hours=count * scale)
    if pipeline == "profiles":
        activate_stand_in(rig, box={})
    timed, size, end = Stopwatch(rig), f"{count} h", floor_hour(datetime.now(UTC)) + HOUR
    span = ("--from", end - count * scale * HOUR, "--to", end)
    timed(f"simulate {pipeline}, {size}", "simulate", pipeline, *span, "--out", rig.inbox, "--no-references")
    time_files(timed, pipeline, size, sorted(rig.inbox.glob("granules/*")), scale)
    timed(f"run --once, {pipeline}, {size}", "run", "--once")
    timed(f"reprocess {pipeline}, {size}", "reprocess", pipeline, *span, "--only", "all", "--wait")
    if pipeline == "tropopause":
        year = ("--from", end - timedelta(days=365 * scale), "--to", end)
        timed("reprocess --dry-run, 1 year", "reprocess", pipeline, *year, "--dry-run")
        timed("slots, 1 year", "slots", *year)
        timed(f"withdraw, {size}", "withdraw", pipeline, *span, "--reason", "benchmark")
        timed(f"ledger backup, {size}", "ledger", "backup", folder / "backup.sqlite")
    if pipeline == "tropopause" and scale == 1:
        timed("pause", "pause", pipeline)
        timed("models list", "models", "list")
    return timed.seconds


def time_station(folder, scale):
    rig = Rig(folder).configure(TW3, workers=2)
    rows = pd.read_csv(files("opsd") / "simulate/data/US-Tw3_hourly.csv.gz", comment="#").iloc[:, 2:]
    ends = pd.date_range("2010-01-01 01:00", periods=8760 * scale, freq="h", name="TIMESTAMP_END")
    rows = rows.iloc[[row % len(rows) for row in range(len(ends))]].set_axis(ends)
    rows.to_csv(path := rig.inbox / "US-Tw3.csv", date_format="%Y%m%d%H%M")
    timed, span = Stopwatch(rig), ("--from", "2010-01-01", "--to", f"{2010 + scale}-01-01")
    timed("prepare stations, 1 year", "prepare", "stations", path, "--out", folder / "scene.nc")
    time_files(timed, "stations", "1 year", [path], scale)
    timed("run --once, stations, 1 year", "run", "--once")
    timed("trends, 1 year", "trends", "US-Tw3", status=None)
    options = ("--set", "gaps=2000", "--set", "validation_gaps=500", "--set", "rivals=none")
    timed("train stations, 1 year", "train", "stations", *span, *options, status=None)
    return timed.seconds


def time_all(folder, scale):
    return (
        time_satellite(folder / "tropopause", scale, "tropopause", 12)
        | time_satellite(folder / "profiles", scale, "profiles", 1)
        | time_station(folder / "stations", scale)
    )


def run():
    return at_two_sizes(time_all)
