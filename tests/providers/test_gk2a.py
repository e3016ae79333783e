from datetime import UTC, datetime, timedelta

import pytest

from opsd.providers.budget import Budget
from opsd.providers.gk2a import Kma, NoaaGk2a
from opsd.providers.hourly import HourlyDownloads
from opsd.settings.base import Location
from opsd.times import HOUR
from tests.providers.stand_ins import KmaHub

NOON = datetime(2025, 1, 15, 12, tzinfo=UTC)
CONTENT = b"\x89HDF" + bytes(96)


def downloads(kind, server, folder, items=("ir105", "wv063"), minutes=15):
    budget = Budget(folder / "providers", 1e9, lambda: NOON + timedelta(minutes=minutes))
    location = Location(provider="any", endpoint_url=server.url)
    return HourlyDownloads(kind(location, lambda name: name.split("_")[3] in items, budget), folder, budget)


def names(entries):
    return [entry.name.split("_", 3)[3] for entry in entries]


def test_two_pipelines_share_the_disks_of_the_whole_hour(noaa, tmp_path):
    for item in ("ir105_fd020ge", "wv063_fd020ge", "sw038_fd020ge", "vi006_fd005ge", "ir105_la020ge"):
        for minute in ("00", "10"):
            noaa.put_gk2a(f"gk2a_ami_le1b_{item}_2025011512{minute}.nc", CONTENT)
    assert names(downloads(NoaaGk2a, noaa, tmp_path).entries([NOON])) == [
        "ir105_fd020ge_202501151200.nc",
        "wv063_fd020ge_202501151200.nc",
    ]
    assert len(downloads(NoaaGk2a, noaa, tmp_path, ("ir105", "wv063", "sw038")).entries([NOON])) == 3
    assert sum(path.endswith(".nc") for _, path, _ in noaa.requests) == 3


def test_the_local_area_stands_in_for_a_disk_that_is_lost(noaa, tmp_path):
    noaa.put_gk2a("gk2a_ami_le1b_ir105_la020ge_202501151200.nc", CONTENT)
    assert not downloads(NoaaGk2a, noaa, tmp_path).entries([NOON])
    assert len(downloads(NoaaGk2a, noaa, tmp_path, minutes=26).entries([NOON])) == 1


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("KMA_KEY", "the-key")
    items = ("le1b_wv063", "le1b_ir105", "le2_cld")
    files = {f"gk2a_ami_{item}_ea020lc_20250115{hour}00.nc": CONTENT for item in items for hour in (11, 12)}
    with KmaHub(files).serving() as stand_in:
        yield stand_in


def test_kma_gives_channels_and_the_cloud_mask(hub, tmp_path):
    feed = downloads(Kma, hub, tmp_path, ("ir105", "cld"))
    assert names(feed.entries([NOON, NOON - 2 * HOUR])) == [
        "ir105_ea020lc_202501151200.nc",
        "cld_ea020lc_202501151200.nc",
    ]
    assert feed.problem is None


def test_a_wrong_key_is_named_and_not_tried_again_at_once(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("KMA_KEY", "a-wrong-key")
    feed = downloads(Kma, hub, tmp_path)
    for _ in range(2):
        assert not feed.entries([NOON, NOON - HOUR])
        assert feed.problem == "KMA's hub refuses the key; check the secret KMA_KEY"
    assert len(hub.requests) == 1


def test_a_spent_quota_leaves_the_newest_hour_whole(hub, tmp_path):
    hub.quota = 2 * len(CONTENT)
    feed = downloads(Kma, hub, tmp_path)
    assert [name[-7:-5] for name in names(feed.entries([NOON - HOUR, NOON]))] == ["12", "12"]
    assert "quota is spent" in feed.problem
