import os
import re
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsd.formats.grib.fields import PRESSURE_AT_2_PVU, SPECIFIC_HUMIDITY, SURFACE_PRESSURE, TEMPERATURE
from opsd.providers import gfs
from opsd.providers.budget import Budget
from opsd.providers.forecasts import GfsForecasts, OwnForecasts, usable_runs
from opsd.providers.hourly import HourlyDownloads
from opsd.settings.base import HourlySettings, Location
from opsd.times import HOUR
from tests.formats.grib_files import forecast, real_gfs

NOON = datetime(2025, 1, 15, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
PROFILES = (TEMPERATURE, SPECIFIC_HUMIDITY, SURFACE_PRESSURE)
SETTINGS = HourlySettings()


def downloads(noaa, folder, now=NOON + 5 * MINUTE, fields=PROFILES, daily_bytes=1e9, live_bytes=0):
    budget = Budget(folder / "providers", daily_bytes, lambda: now, live_bytes)
    fetcher = GfsForecasts(Location(provider="gfs", endpoint_url=noaa.url), fields, SETTINGS, budget)
    return HourlyDownloads(fetcher, folder, budget)


def publish(noaa, age, hour=NOON, released=None):
    run = hour - age * HOUR
    return noaa.put_gfs(forecast(run, age), run, age, released)


def runs_of(entries):
    """How many hours before its hour each file's run began."""
    stamps = (re.findall(r"\d{12}", entry.name) for entry in entries)
    return [
        int((datetime.strptime(b, "%Y%m%d%H%M") - datetime.strptime(a, "%Y%m%d%H%M")) / HOUR)
        for a, b in stamps
    ]


def test_only_the_needed_messages_are_fetched_and_only_once(noaa, real_data, tmp_path):
    messages = real_gfs(real_data, NOON - 6 * HOUR, 6)
    path = noaa.put_gfs(messages, NOON - 6 * HOUR, 6)
    lines = noaa.objects[f"{path}.idx"][0].decode().splitlines()
    pattern = r":(TMP|SPFH):(1000|[1-9]\d\d) mb:|:PRES:surface:"
    needed = sum(len(data) for data, line in zip(messages, lines, strict=True) if re.search(pattern, line))
    (entry,) = downloads(noaa, tmp_path).entries([NOON])
    assert entry.size == needed
    assert needed < sum(size for *_, size in noaa.requests) < 1.05 * needed
    noaa.requests.clear()
    assert downloads(noaa, tmp_path).entries([NOON]) == [entry]
    assert not noaa.requests


@pytest.mark.parametrize("step", ["f000", "f007"])
def test_the_real_index_names_every_field(real_data, step):
    index = (real_data / f"forecast/gfs.t00z.pgrb2.0p25.{step}.idx").read_bytes()
    places = gfs._places(index, 10**9, "")
    sizes = {
        field: sum(places[n][1] - places[n][0] for n in names) for field, names in gfs._INDEX_NAMES.items()
    }
    assert 1.0e6 < sizes[PRESSURE_AT_2_PVU] < 1.3e6
    assert sum(sizes[field] for field in PROFILES) == pytest.approx(43 * gfs._MESSAGE_BYTES, rel=0.15)


@given(st.dictionaries(st.integers(-12, 48), st.integers(0, 24 * 60)), st.integers(1, 600))
def test_no_run_is_the_hours_own_or_came_out_after_the_deadline(minutes_by_age, deadline_minutes):
    released = {NOON - age * HOUR: NOON - age * HOUR + m * MINUTE for age, m in minutes_by_age.items()}
    deadline = NOON + deadline_minutes * MINUTE
    is_copy = all(when > deadline for run, when in released.items() if NOON - 36 * HOUR <= run < NOON)
    for run in usable_runs(released, NOON, deadline):
        assert run < NOON
        assert (run + 4 * HOUR if is_copy else released[run]) <= deadline


def test_a_past_hour_gets_the_run_that_it_had_live(noaa, tmp_path):
    for age in (0, 6, 12):
        publish(noaa, age)
    for age in (3, 9):
        publish(noaa, age, NOON - 3 * HOUR)
    publish(noaa, 4, NOON - 2 * HOUR, released=NOON - HOUR)
    publish(noaa, 10, NOON - 2 * HOUR)
    entries = downloads(noaa, tmp_path, NOON + 1000 * HOUR).entries([NOON, NOON - 2 * HOUR, NOON - 3 * HOUR])
    assert runs_of(entries) == [6, 10, 9]


def _cut_one_message(noaa, path):
    def zero_its_end(data):
        end = data.index(b"7777GRIB", 1000) + 4
        return data[: end - 30] + bytes(30) + data[end:]

    noaa.spoil(path, zero_its_end)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda noaa, path: noaa.objects.pop(f"{path}.idx"), "is late or partial"),
        (lambda noaa, path: noaa.objects.pop(path), "has an index without its file"),
        (
            lambda noaa, path: noaa.spoil(f"{path}.idx", lambda i: i.replace(b"SPFH", b"Q")),
            "it lacks SPFH:100 mb",
        ),
        (
            lambda noaa, path: noaa.spoil(f"{path}.idx", lambda i: b'{"param": "t"}'),
            "a form that opsd does not know",
        ),
        (lambda noaa, path: noaa.spoil(path, lambda data: b"xx" + data), "index that does not fit its file"),
        (lambda noaa, path: noaa.spoil(path, lambda data: data[:3000]), "is truncated"),
        (_cut_one_message, "has a truncated message"),
    ],
)
def test_a_bad_run_gives_one_message_and_the_run_before_stands_in(noaa, tmp_path, spoil, cause):
    publish(noaa, 12)
    spoil(noaa, publish(noaa, 6))
    feed = downloads(noaa, tmp_path)
    for _ in range(2):
        assert runs_of(feed.entries([NOON])) == [12]
        assert cause in feed.problem and feed.problem.endswith("the run of 2025-01-15T00:00:00Z stands in")


def test_older_hours_get_only_what_live_ones_leave_of_the_budget(noaa, tmp_path):
    hours = [NOON, NOON - HOUR, NOON - 2 * HOUR]
    for age, hour in zip((6, 5, 4), hours, strict=True):
        publish(noaa, age, hour)
    feed = downloads(noaa, tmp_path, daily_bytes=1e8, live_bytes=1.5e8)
    assert len(feed.entries(hours)) == 2 and feed.problem is None
    assert len(downloads(noaa, tmp_path).entries(hours)) == 3


def test_a_spent_budget_stops_live_hours_until_the_next_day(noaa, tmp_path):
    publish(noaa, 6)
    Budget(tmp_path / "providers", 0, lambda: NOON).count(10**9)
    feed = downloads(noaa, tmp_path)
    assert not feed.entries([NOON]) and not noaa.requests
    assert "budget of 1 GB is spent" in feed.problem
    assert downloads(noaa, tmp_path, NOON + 12 * HOUR).entries([NOON])


def test_own_grib_serves_from_the_newest_run_that_came_in_time(tmp_path):
    folder = tmp_path / "nwp"
    folder.mkdir()
    arrivals = {(9, 6): -5 * HOUR, (9, 12): -5 * HOUR, (3, 3): HOUR, (0, 0): 10 * MINUTE}
    for (age, step), arrival in arrivals.items():
        path = folder / f"model.{age}.{step}"
        path.write_bytes(b"".join(forecast(NOON - age * HOUR, step)))
        os.utime(path, ((NOON + arrival).timestamp(),) * 2)
    (folder / "notes.txt").write_text("not a forecast")
    fetcher = OwnForecasts(Location(url=str(folder)), PROFILES, SETTINGS, tmp_path)
    feed = HourlyDownloads(fetcher, tmp_path, Budget(tmp_path, 1, lambda: NOON + 4 * HOUR))
    assert runs_of(feed.entries([NOON, NOON + 4 * HOUR])) == [9]
    assert "no GRIB file of the box has a run" in feed.problem
    for step in (6, 12):
        (folder / f"model.9.{step}").unlink()
    (folder / "late").write_bytes(b"".join(forecast(NOON - 6 * HOUR, 6)))
    restarted = OwnForecasts(Location(url=str(folder)), PROFILES, SETTINGS, tmp_path)
    assert runs_of(
        HourlyDownloads(restarted, tmp_path, Budget(tmp_path, 1, lambda: NOON)).entries([NOON])
    ) == [9]
