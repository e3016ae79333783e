"""One failure blocks only itself: a key, a notice, a file, a station."""

import json
import os
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.daemon.loop.engine import Engine
from opsd.daemon.publish import deadlines
from opsd.daemon.worker.messages import Outcome, Result
from opsd.errors import StoreError
from opsd.ledger import requests
from opsd.series import Series
from opsd.storage.folder import FolderStore
from opsd.times import HOUR
from opsd.training.samples import Inventory
from tests.daemon.fixtures import ThreadWorker
from tests.daemon.rig import NOON, TROPOPAUSE
from tests.daemon.test_stations import YEAR, table, write
from tests.servers import web_server

BAD_KEY = "stations/A/2024/A_202403.nc"


@pytest.fixture
def two(rig):
    """Two stations with rows to publish."""
    rig.configure(table() + table("B"))
    for name in "AB":
        write(rig, "2024-03-05 01:00", 48, f"{name}.csv")
    return rig


@pytest.mark.parametrize("hangs", [False, True])
def test_a_key_that_fails_or_hangs_is_named_and_waits_alone(two, monkeypatch, hangs):
    put, released = FolderStore.put, threading.Event()

    def failing(store, key, *content):
        if key != BAD_KEY or released.is_set():
            return put(store, key, *content)
        if hangs:
            released.wait()
        raise StoreError("denied")

    monkeypatch.setattr(FolderStore, "put", failing)
    if hangs:
        monkeypatch.setattr(deadlines, "_seconds_for", lambda key: 0.1 if key == BAD_KEY else 60)
    assert BAD_KEY in two.run(status=1).err.splitlines()[-1]
    assert (two.latest("stations/A"), two.latest("stations")["station"]) == (None, "B")
    assert two.metric("opsd_store_up") == 0
    released.set()
    monkeypatch.setattr(deadlines, "_seconds_for", lambda key: 60)
    two.run()
    assert (two.latest("stations/A")["key"], two.metric("opsd_store_up")) == (BAD_KEY, 1)


def test_damaged_metadata_stops_nothing(two):
    two.run()
    (two.folder / f"store/.opsd/metadata/{BAD_KEY}.json").write_text("{")
    for name in "AB":
        write(two, "2024-03-05 01:00", 49, f"{name}.csv")
    two.run()
    assert [two.latest(f"stations/{name}")["revision"] for name in "AB"] == [2, 2]


@pytest.mark.parametrize("status", [400, 500])
def test_a_notice_that_is_refused_holds_up_no_other_and_is_not_lost(rig, status):
    told, refusing = [], ["A"]

    def consumer(path, body):
        station = json.loads(body)["station"]
        told.extend([] if station in refusing else [station])
        return status if station in refusing else 200, b""

    with web_server(consumer) as url:
        rig.configure(table() + table("B"), webhook=url)
        for name in "AB":
            write(rig, "2024-03-05 01:00", 48, f"{name}.csv")
            rig.run()
        rig.run()
        assert told == ["B"]
        assert [notice["key"] for notice in rig.json("notices")] == [BAD_KEY] * (status == 400)
        refusing.clear()
        rig.opsd("notices", "--resend")
    assert (told, rig.json("notices")) == (["B", "A"], [])


def test_an_ingest_that_kills_its_worker_is_tried_three_times_with_pauses(two, monkeypatch):
    run = ThreadWorker.run
    died = Outcome(Result.CRASHED, "the worker died", worker_lost=True)
    monkeypatch.setattr(ThreadWorker, "run", lambda *job: died if job[1].slot.station == "A" else run(*job))
    tries = []
    for _ in range(5):
        tries.append([event["station"] for event in two.run().events("run_finished")].count("A"))
        two.now += timedelta(minutes=1)
    assert tries == [1, 1, 1, 0, 0]
    assert two.metric("opsd_inputs_refused_total", reason="crashed") == 1
    assert two.latest("stations")["station"] == "B"


def test_a_request_ends_though_one_of_its_stations_is_removed(two):
    two.run()
    two.reprocess("--only", "all", **YEAR)
    with Instance.open(load_config(two.path), writing=True) as instance, Engine(instance) as engine:

        def queued():
            return requests.queued(instance.ledger, requests.get(instance.ledger, 1), 99)

        while not any(slot.station == "A" for slot in queued()):
            engine.turn()
        # So that one is left waiting, whatever the worker has begun.
        requests.queue(instance.ledger, 1, Series("stations", "A").at(YEAR["start"]), False)
        engine.reconfigure(load_config(two.configure(table("B")).path))
        engine.finish()
    assert (two.json("requests")[0]["state"], two.latest("stations/B")["revision"]) == ("done", 2)


def test_a_truncated_granule_of_a_closed_hour_is_named(rig):
    (path,) = rig.deliver()
    path.write_bytes(path.read_bytes()[:50_000])
    rig.now += 24 * HOUR
    rig.reprocess("--wait", start=NOON)
    assert path.name in rig.explain()["reason"]


def test_retention_leaves_downloaded_references(rig):
    with web_server(lambda path, body: (200, b"\x89HDF")) as url:
        references = f'references = ["{url}/{{time:%Y%m%d}}.nc4"]\n'
        rig.deliver()
        rig.run()
        config = load_config(rig.configure(TROPOPAUSE + references).path)
        ((_, entry),) = Inventory(config, Series("tropopause")).references
    os.utime(entry.url, (1e9, 1e9))
    rig.configure().run()
    assert Path(entry.url).exists()
