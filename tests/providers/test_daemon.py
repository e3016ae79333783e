"""A site on open data, through the command line."""

import json
from datetime import timedelta

import numpy as np
import pytest
import xarray as xr

from opsd.config import load_config
from opsd.daemon.training.process import Learner
from opsd.errors import UsageError
from opsd.pipelines.profiles.product import Flag
from opsd.series import Series
from opsd.times import HOUR
from tests.daemon.rig import BOX, NOON, granules
from tests.formats.grib_files import GFS_FILE, forecast, real_field

RUN = NOON - 6 * HOUR
MINUTE = timedelta(minutes=1)


def table(noaa, sources='["in"]', references="[]"):
    gfs = f'[{{ provider = "gfs", endpoint_url = "{noaa.url}" }}]'
    settings = {"sources": sources, "forecasts": gfs, "references": references.replace("GFS", gfs), **BOX}
    return "[profiles]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items())


def gk2a(noaa):
    return f'[{{ provider = "noaa-gk2a", endpoint_url = "{noaa.url}" }}]'


def publish_channels(noaa, hour=NOON):
    for path in granules("profiles", hour):
        if "le1b" in path.name:
            noaa.put_gk2a(
                "_".join([*path.name.split("_")[:4], "fd020ge", f"{hour:%Y%m%d%H}00.nc"]), path.read_bytes()
            )


def test_the_forecast_stands_in_at_the_deadline_and_aap_replaces_it(rig, noaa):
    noaa.put_gfs(forecast(RUN, 6), RUN, 6)
    rig.configure(table(noaa), catch_up_hours=1).run()
    assert not rig.revisions("profiles")
    rig.now = NOON + 41 * MINUTE
    rig.run()
    product = rig.product(pipeline="profiles")
    assert (product.attrs["first_guess"], product.attrs["refinement"]) == ("forecast", "none")
    assert product.attrs["forecast_run"] == "2025-01-15T06:00:00Z"
    np.testing.assert_allclose(product["surface_pressure"], 1008, atol=0.03)
    np.testing.assert_allclose(product["air_temperature"].sel(pressure=825), 288 * 0.825**0.19, atol=0.02)
    assert "without sw038" in json.dumps(rig.explain(pipeline="profiles"))

    rig.deliver(pipeline="profiles")
    rig.run()
    product = rig.product(pipeline="profiles")
    assert product.attrs["first_guess"] == "aap" and "forecast_run" not in product.attrs
    assert product["surface_pressure"].min() < 1000


def test_aap_does_not_wait_for_a_forecast_that_is_late(rig, noaa):
    rig.configure(table(noaa), catch_up_hours=1).deliver(pipeline="profiles")
    failures = rig.run(status=None).events("source_failed")
    assert [event["cause"] for event in failures] == [
        "GFS's run of 2025-01-15T06:00:00Z is late or partial, and no earlier run can stand in"
    ]
    assert rig.product(pipeline="profiles").attrs["first_guess"] == "aap"
    assert rig.metric("opsd_source_up", url="gfs") == 0


def test_a_restart_fetches_nothing_again_even_after_retention(rig, noaa):
    noaa.put_gfs(forecast(RUN, 6), RUN, 6)
    publish_channels(noaa)
    rig.configure(table(noaa, gk2a(noaa)), catch_up_hours=1).run()
    assert rig.revisions("profiles") == {"20250115T1200Z": 1}
    for path in (rig.folder / "state/downloads").glob("*/*"):
        path.unlink()
    noaa.requests.clear()
    rig.run()
    assert not [path for method, path, _ in noaa.requests if method == "GET" and path.count("/") > 2]


def test_analyses_reach_the_store_for_hours_that_have_scenes(rig, noaa):
    for run, step in ((RUN, 6), (RUN, 0), (NOON, 0)):
        noaa.put_gfs(forecast(run, step), run, step)
    publish_channels(noaa)
    rig.configure(table(noaa, gk2a(noaa), "GFS"), catch_up_hours=1).run()
    Learner(load_config(rig.path), [Series("profiles")], NOON + 5 * HOUR).run()
    assert list(rig.store.list("references/")) == [
        "references/profiles/gfs/34_36_126_128/gfs_202501151200.grib"
    ]
    assert rig.metric("opsd_reference_newest_timestamp_seconds") == NOON.timestamp()


def test_training_says_how_much_it_downloads_and_fills_the_range_over_days(rig, noaa):
    for hour in (NOON, NOON + HOUR):
        noaa.put_gfs(forecast(RUN, (hour - RUN) // HOUR), RUN, (hour - RUN) // HOUR)
        publish_channels(noaa, hour)
    noaa.put_gfs(forecast(NOON, 0), NOON, 0)
    rig.now = NOON + 1000 * HOUR
    command = "train", "profiles", "--from", NOON, "--to", NOON + 2 * HOUR
    tables = table(noaa, gk2a(noaa), "GFS")
    said = rig.configure(tables, daily_download_gigabytes=8).opsd(*command, status=1).err
    assert "downloads up to about 0.81 GB, and today's budget leaves 0.08" in said
    assert not list(rig.store.list("scenes/"))
    said = rig.configure(tables).opsd(*command, status=1).err
    assert "2 hours in season, 1 usable" in said and not rig.revisions("profiles")


def test_check_says_what_a_day_downloads(rig, noaa):
    noaa.put_gfs(forecast(RUN, 6), RUN, 6)
    publish_channels(noaa)
    said = rig.configure(table(noaa, gk2a(noaa), "GFS")).opsd("check").out
    assert "a day downloads about 9.69 GB" in said and "degraded" not in said


def test_a_provider_in_the_wrong_place_is_refused(rig):
    rig.configure('[profiles]\nsources = [{ provider = "gfs" }]\n')
    with pytest.raises(UsageError, match="these do: noaa-gk2a, kma"):
        load_config(rig.path)


def test_the_real_gfs_file_gives_its_own_precipitable_water(rig, real_data, check_cf):
    rig.configure("[profiles]\n").opsd(
        "process", "profiles", real_data / GFS_FILE, "--out", rig.folder / "out"
    )
    path = rig.folder / "out/profiles_20221108T0000Z.nc"
    check_cf(path)
    product = xr.load_dataset(path).squeeze()
    ours = product["tpw"].sel(lat=np.arange(15, 61), lon=np.arange(95, 161)).values
    theirs = real_field(real_data, "pwat", "atmosphereSingleLayer")[105:151, 95:161]
    print("TPW", np.mean(ours - theirs), np.abs(ours - theirs).mean())
    assert np.abs(ours - theirs).mean() < 1
    for level in (850, 200):
        ours = product["geopotential_height"].sel(
            pressure=level, lat=np.arange(15, 61), lon=np.arange(95, 161)
        )
        error = ours.values - real_field(real_data, "gh", "isobaricInhPa", level)[105:151, 95:161]
        print("height at", level, "RMSE", np.sqrt(np.nanmean(error**2)))
        assert np.sqrt(np.nanmean(error**2)) < 5
    assert (product["quality_flag"].values & Flag.UNREFINED).all()
