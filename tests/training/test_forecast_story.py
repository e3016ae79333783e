"""A simulated month in which the forecast is the truth displaced and smoothed, with four analyses a day."""

import os
from datetime import UTC, datetime, timedelta

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from opsd.config import load_config
from opsd.contract.training import Sample, TrainingJob
from opsd.daemon.training.process import Learner
from opsd.pipelines.tropopause.fields import grid_of
from opsd.pipelines.tropopause.infer import Flag, has
from opsd.pipelines.tropopause.model.combination import forecast_uncertainty
from opsd.pipelines.tropopause.settings import FORECAST, IMAGER, TropopauseSettings
from opsd.registry.registry import Registry
from opsd.science.grids import Grid, regular_grid
from opsd.series import Series
from opsd.simulate.files import simulate
from opsd.simulate.scenes import samples
from opsd.simulate.weather import tropopause_pressure
from opsd.times import HOUR
from opsd.training.build import train_bundle
from opsd.training.gate import judge
from tests.formats.grib_files import message

HOURS = [datetime(2025, 1, 1, tzinfo=UTC) + 6 * count * HOUR for count in range(4 * 28)]
STEADY_DEGREES, VARYING_DEGREES = 1, 1
SERIES = Series("tropopause")
TABLES = """[training]
activate = true
[tropopause]
sources = ["in/granules"]
forecasts = [{{ provider = "gfs", endpoint_url = "{}" }}]
references = ["in/analyses"]
"""


def forecast_on(grid, hour, smoothing):
    """In hPa. `smoothing` is in cells."""
    north, east = np.random.default_rng(int(hour.timestamp())).normal(STEADY_DEGREES, VARYING_DEGREES, 2)
    displaced = Grid(f"{grid.name} at {hour}", grid.lat + north, grid.lon + east)
    return gaussian_filter(tropopause_pressure(0, hour, displaced), smoothing)


def deliver(rig, noaa, hours):
    nodes = grid_of(TropopauseSettings())
    for hour in hours:
        simulate("tropopause", hour, hour + HOUR, rig.inbox, references=False)
        pascals = 100 * forecast_on(regular_grid(24, 42, 68, 106, 1, 1), hour, smoothing=1)
        run = hour - 6 * HOUR
        noaa.put_gfs([message("pres", 2000, run, 6, pascals, (24, 42), (68, 106))], run, 6)
    truth = [100 * tropopause_pressure(0, hour, nodes) for hour in hours]
    analyses = xr.Dataset(
        {"pres": (("time", "latitude", "longitude"), truth, {"units": "Pa"})},
        {
            "time": [hour.replace(tzinfo=None) for hour in hours],
            "latitude": nodes.lat,
            "longitude": nodes.lon,
        },
        {"opsd_simulated": "true"},
    )
    (rig.inbox / "analyses").mkdir(exist_ok=True)
    analyses.to_netcdf(rig.inbox / "analyses" / f"{hours[0]:%Y%m%d%H}.nc")
    rig.now = hours[-1] + timedelta(minutes=20)
    rig.reprocess(start=hours[0], end=rig.now)
    rig.run(status=None)


def test_the_forecast_serves_until_a_model_of_both_has_earned_its_place(rig, noaa):
    """The daemon lives through the whole month in `make faults`, and otherwise through its first days."""
    is_long = "OPSD_TEST_LONG" in os.environ
    hours = HOURS if is_long else HOURS[:19]
    rig.configure(TABLES.format(noaa.url), catch_up_hours=1)
    config = load_config(rig.path)

    deliver(rig, noaa, hours[:-1])
    first = rig.product(hours[0])
    assert first.attrs["estimate"] == "forecast" and first[IMAGER].notnull().all()
    assert has(first["quality_flag"].values, Flag.UNVERIFIED).all()

    Learner(config, [SERIES], rig.now).run()
    registry = Registry(config.state_dir / "models")
    (scores,) = registry.scored(registry.get(first.attrs["model"])).scores.imagers
    assert scores.rmse[FORECAST] < scores.rmse[IMAGER]

    deliver(rig, noaa, hours[-1:])
    last = rig.product(hours[-1])
    assert f"models/scores/{first.attrs['model']}.json" in rig.store.list("models/")
    if is_long:
        print("simulated:", *registry.verdict(last.attrs["model"]).table()[1], sep="\n")
        assert last.attrs["estimate"] == "combined" and last[FORECAST].notnull().all()
        assert not has(last["quality_flag"].values, Flag.UNVERIFIED).any()
    else:
        resized = last["tropopause_pressure_uncertainty"] / forecast_uncertainty(last[FORECAST].values)
        np.testing.assert_allclose(resized, scores.spread[FORECAST], rtol=0.01)


def test_the_gate_credits_imagery_that_shows_the_tropopause_and_not_the_same_shuffled(tmp_path):
    settings = TropopauseSettings(label="era5", south=28, north=38, west=80, east=95)
    grid, month = grid_of(settings), []
    for one in samples("tropopause", HOURS, settings=settings):
        scene, reference = one.scene(), one.reference()
        # The simulator's own imagery shows too little for a month to prove its worth.
        scene["brightness_temperature"][0] += 0.05 * (reference["tropopause_pressure"].values - 200)
        scene[FORECAST] = ("lat", "lon"), forecast_on(grid, one.slot, smoothing=2)
        month.append((one.slot, scene.assign_attrs(forecast_run="6 hours before"), reference))

    def verdict_with(images, folder):
        archive = [
            Sample(slot, scene.assign(brightness_temperature=image).copy, reference.copy, has_forecast=True)
            for (slot, scene, reference), image in zip(month, images, strict=True)
        ]
        job = TrainingJob(settings, folder / "work")
        trained = train_bundle("tropopause", archive, folder / "bundle", job)
        verdict = judge(trained.bundle, [], trained.split.test, trained.tallies, job, HOURS[-1])
        print("simulated:", *verdict.table()[1], sep="\n")
        return verdict

    images = [scene["brightness_temperature"].variable for _, scene, _ in month]
    assert verdict_with(images, tmp_path / "in order").describe() == "passes it"
    shuffled = [images[index] for index in np.random.default_rng(0).permutation(len(images))]
    assert verdict_with(shuffled, tmp_path / "shuffled").imagery.objection
