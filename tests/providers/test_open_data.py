"""From `opsd init` to products."""

import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import boto3
import numpy as np
import pytest
import xarray as xr
from scipy.interpolate import RegularGridInterpolator

from opsd.cli.init import init
from opsd.errors import UsageError
from opsd.pipelines.profiles.product import Flag as ProfileFlag
from opsd.pipelines.tropopause.infer import Flag, has
from opsd.times import HOUR, floor_hour
from tests.daemon.rig import NOON
from tests.formats.grib_files import GFS_FILE, forecast, gfs_objects, real_field, real_gfs
from tests.providers.stand_ins import GFS, GK2A, TYPHOON_BOX, gk2a_key, original_gk2a
from tests.servers import wait_until


def point_at(path, endpoint, box=TYPHOON_BOX):
    """Give every provider of the written configuration a loopback address, and both pipelines a box."""
    text = path.read_text().replace('" }]', f'", endpoint_url = "{endpoint}" }}]').replace(":9464", ":0")
    for side, degrees in zip(box, (20, 50, 105, 150), strict=True):
        text = text.replace(f"{side} = {degrees}", f"{side} = {box[side]}")
    assert text.count(endpoint) == text.count("provider =") == 6
    path.write_text(text)


def open_bucket(endpoint, name, objects):
    client = boto3.client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket=name)
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    anyone = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": resources,
    }
    client.put_bucket_policy(Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [anyone]}))
    for key, data in objects.items():
        client.put_object(Bucket=name, Key=key, Body=data)


def test_two_commands_give_both_products_from_real_files(live, minio_endpoint, real_data, tmp_path, check_cf):
    hour = floor_hour(datetime.now(UTC)) - HOUR
    lead = 4 + (hour.hour - 4) % 6
    run = hour - lead * HOUR
    open_bucket(minio_endpoint, GFS, gfs_objects(real_gfs(real_data, run, lead), run, lead)[0])
    granules = original_gk2a(real_data, hour, tmp_path)
    open_bucket(minio_endpoint, GK2A, {gk2a_key(name): data for name, data in granules.items()})
    live.path.unlink()
    subprocess.run([sys.executable, "-m", "opsd", "init", "--open-data", "--dir", live.folder], check=True)
    point_at(live.path, minio_endpoint)

    def is_whole(pipeline):
        latest = live.latest(pipeline)
        return latest and len(json.loads(live.product(hour, pipeline).attrs["inputs"])) >= 10

    with live.daemon():
        wait_until(lambda: is_whole("tropopause") and is_whole("profiles"))
    check_cf(*(live.folder / "store").glob("[tp]*/*/*/*/*.nc"))
    tropopause, profiles = live.product(hour).squeeze(), live.product(hour, "profiles").squeeze()
    assert tropopause["tropopause_pressure_imager"].notnull().all()
    assert (profiles.attrs["first_guess"], profiles.attrs["refinement"]) == ("forecast", "none")
    assert (profiles["quality_flag"] == ProfileFlag.UNREFINED).all()


def test_the_published_forecast_is_gfs_own_surface(rig, real_data):
    rig.configure("[tropopause]\n").opsd("process", "tropopause", real_data / GFS_FILE, "--out", rig.folder)
    product = xr.load_dataset(rig.folder / "tropopause_20221108T0000Z.nc").squeeze()
    pascals = real_field(real_data, "pres", "potentialVorticity", 2000)
    nodes = tuple(np.meshgrid(product["lat"], product["lon"], indexing="ij"))
    theirs = RegularGridInterpolator((np.arange(-90, 91), np.arange(360)), pascals / 100)(nodes)
    for name in ("tropopause_pressure", "tropopause_pressure_forecast"):
        print(name, np.abs(product[name].values - theirs).max())
        assert np.abs(product[name].values - theirs).max() < 0.02
    rig.opsd("plot", rig.folder / "tropopause_20221108T0000Z.nc", "--out", rig.folder / "map.png")


@pytest.mark.parametrize(
    ("pascals", "cause"), [(200.0, "must be in SI units"), (95_000.0, "outside 40 to 700 hPa")]
)
def test_an_impossible_forecast_is_refused_by_the_users_name_for_it(rig, pascals, cause):
    path = rig.folder / "ours.grb"
    path.write_bytes(forecast(NOON - 6 * HOUR, 6, tropopause=pascals, lat=(42, 24), lon=(68, 106))[0])
    said = rig.configure().opsd("process", "tropopause", path, "--out", rig.folder, status=1).err
    assert said.startswith(f"opsd: {path}: ") and cause in said


@pytest.mark.parametrize(
    "spoilt",
    [{"tropopause": 95_000.0}, {"tropopause": 200.0}, {"lat": (42, 38)}, {"lon": (350, 30)}],
    ids=["impossible", "in hPa", "a corner", "another region"],
)
def test_an_unsound_run_of_ones_own_gives_way_to_the_run_before(rig, spoilt):
    rig.configure('[tropopause]\nsources = ["in"]\nforecasts = ["nwp"]\n', catch_up_hours=1).deliver()
    (rig.folder / "nwp").mkdir()
    sound = {"tropopause": 21_000.0, "lat": (42, 24), "lon": (68, 106), "levels": ()}
    for age, settings in ((12, sound), (6, sound | spoilt)):
        (rig.folder / f"nwp/{age}.grb").write_bytes(forecast(NOON - age * HOUR, age, **settings)[0])
    rig.run(status=None)
    assert rig.product().attrs["forecast_run"] == "2025-01-15T00:00:00Z"
    assert (rig.product()["tropopause_pressure"] == 210).all()


def test_a_corrected_forecast_makes_a_revision_and_an_unchanged_one_does_not(rig):
    rig.configure('[tropopause]\nsources = ["in"]\nforecasts = ["nwp"]\n', catch_up_hours=1).deliver()
    (rig.folder / "nwp").mkdir()

    def write(pascals):
        messages = forecast(NOON - 6 * HOUR, 6, tropopause=pascals, levels=(), lat=(42, 24), lon=(68, 106))
        (rig.folder / "nwp/run.grb").write_bytes(messages[0])

    for pascals in (15_000.0, 17_000.0, 17_000.0):
        write(pascals)
        rig.run(status=None)
    assert rig.product().attrs["revision"] == 2 and (rig.product()["tropopause_pressure"] == 170).all()
    write(19_000.0)
    rig.reprocess("--from-raw", "--wait", start=NOON)
    assert (rig.product()["tropopause_pressure"] == 190).all()


def test_with_no_granule_the_forecast_is_published_and_the_feed_still_alerts(rig, noaa):
    table = (
        f'[tropopause]\nsources = ["in"]\nforecasts = [{{ provider = "gfs", endpoint_url = "{noaa.url}" }}]\n'
    )
    rig.configure(table, catch_up_hours=1)
    for step in (5, 6, 7, 8):
        noaa.put_gfs(forecast(NOON - 6 * HOUR, step, lat=(42, 24), lon=(68, 106))[:1], NOON - 6 * HOUR, step)
    rig.run()
    assert list(rig.revisions()) == ["20250115T1100Z"]
    rig.now = NOON + timedelta(hours=2, minutes=31)
    rig.run()
    product = rig.product(NOON + 2 * HOUR)
    assert (product["tropopause_pressure"] == 200).all() and product[
        "tropopause_pressure_imager"
    ].isnull().all()
    assert has(product["quality_flag"].values, Flag.FORECAST_ONLY).all()
    assert "without agri" in json.dumps(rig.explain(NOON + 2 * HOUR))
    assert rig.metric("opsd_problem", alertname="OpsdSourceSilent") == 1

    rig.deliver(NOON + 2 * HOUR)
    rig.run()
    product = rig.product(NOON + 2 * HOUR)
    assert product.attrs["revision"] == 2 and (product["tropopause_pressure_forecast"] == 200).all()
    assert product["tropopause_pressure_imager"].notnull().all()


def test_the_plain_configuration_passes_check_and_is_never_overwritten(rig):
    rig.path.unlink()
    init(rig.folder)
    rig.path.write_text(rig.path.read_text().replace(":9464", ":0"))
    rig.opsd("check")
    with pytest.raises(UsageError, match="exists already"):
        init(rig.folder, open_data=True)
