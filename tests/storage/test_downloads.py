from datetime import UTC, datetime

import pytest

from opsd.errors import StoreError
from opsd.settings.base import Location
from opsd.storage.sources import Source
from opsd.times import HOUR
from tests.servers import web_server

HOURS = [datetime(2025, 1, 2, 3, tzinfo=UTC) - n * HOUR for n in range(6)]
FILE = (200, b"\x89HDFdata")
LOGIN = (200, b"\n<!DOCTYPE html><title>Log in</title>")


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setenv("KMA_KEY", "s3cr/et")

    def at(url):
        location = Location(
            url=url + "/LE1B/{each}/FD/data?date={time:%Y%m%d%H%M}&authKey={secret:KMA_KEY}",
            name="gk2a_{each}_{time:%Y%m%d%H%M}.nc",
            each=("IR105", "IR112", "IR123", "IR133"),
        )
        return Source(location, tmp_path)

    return at


def test_a_web_source_takes_only_real_files_and_each_once(hub):
    answers = {"IR105": FILE, "IR112": (404, b""), "IR123": (200, b""), "IR133": (200, b"no such file")}
    asked = []
    with web_server(lambda path, body: asked.append(path) or answers[path.split("/")[2]]) as url:
        source = hub(url)
        assert [entry.name for entry in source.entries(HOURS[:1])] == ["gk2a_IR105_202501020300.nc"]
        answers["IR112"] = FILE
        while len(source.entries(HOURS[:1])) < 2:
            assert source.problem is None
    assert asked.count("/LE1B/IR105/FD/data?date=202501020300&authKey=s3cr%2Fet") == 1


@pytest.mark.parametrize(
    "failure", [(500, b""), (400, b""), (403, b""), LOGIN, (*FILE, {"Content-Length": 99})]
)
def test_one_url_that_fails_holds_up_no_other(hub, failure):
    with web_server(lambda path, body: failure if "IR105/FD/data?date=202501020300" in path else FILE) as url:
        source = hub(url)
        assert len(source.entries(HOURS)) == 23
    assert "IR105/FD/data (for gk2a_IR105_202501020300.nc)" in source.problem


def test_an_hour_that_is_refused_whole_is_no_spent_quota(hub):
    with web_server(lambda path, body: (403, b"") if "date=202501020300" in path else FILE) as url:
        source = hub(url)
        assert len(source.entries(HOURS)) == 20
    assert "3 more of its URLs fail" in source.problem and "quota" not in source.problem


def test_hours_that_keep_failing_are_asked_last(hub):
    with web_server(lambda path, body: (500, b"") if "date=20250102" in path else FILE) as url:
        source = hub(url)
        with pytest.raises(StoreError, match="answered 500"):
            source.entries(HOURS)
        assert len(source.entries(HOURS)) == 8


@pytest.mark.parametrize(("status", "requests"), [(403, 9), (429, 1)])
def test_a_spent_quota_is_left_alone_and_the_key_is_never_shown(hub, status, requests):
    asked = []
    with web_server(lambda path, body: asked.append(path) or (status, path.encode())) as url:
        source = hub(url)
        for _ in range(2):
            with pytest.raises(StoreError, match=f"answered {status}.*quota") as refusal:
                source.entries(HOURS)
            assert "s3cr" not in str(refusal.value)
    assert len(asked) == requests


@pytest.mark.parametrize("answer", [LOGIN, (200, b'{"error": "bad key"}')])
def test_a_source_that_gives_only_pages_is_an_error(hub, answer):
    with (
        web_server(lambda path, body: answer) as url,
        pytest.raises(StoreError, match="check the URL and key"),
    ):
        hub(url).entries(HOURS)


def test_a_login_page_does_not_replace_a_stations_file(tmp_path):
    answers = [LOGIN, (200, b"time,Ta\n")]
    with web_server(lambda path, body: answers.pop()) as url:
        source = Source(Location(url=f"{url}/a.csv"), tmp_path, growing=True)
        assert source.entries(HOURS) == source.entries(HOURS)
    assert "web page" in source.problem


def test_two_stations_on_one_api_get_their_own_files(tmp_path):
    with web_server(lambda path, body: (200, path.encode())) as url:
        sources = [Source(Location(url=f"{url}/a.csv?id={n}"), tmp_path, growing=True) for n in (1, 2)]
        entries = [source.entries(HOURS)[0] for source in sources]
    assert [(tmp_path / entry.url).read_text() for entry in entries] == ["/a.csv?id=1", "/a.csv?id=2"]
