"""Reprocessing, pausing, withdrawing, retention and recovery."""

import json
import shutil

import pytest

from opsd.formats.netcdf import from_bytes
from opsd.times import HOUR
from tests.daemon.rig import NOON, TROPOPAUSE
from tests.servers import web_server

KEY = "tropopause/2025/01/15/tropopause_20250115T1200Z.nc"
RANGE = ("--from", NOON, "--to", NOON + HOUR)
NEW_SETTING = TROPOPAUSE + "min_coverage = 0.8"


@pytest.fixture
def published(rig):
    rig.deliver(NOON - HOUR)
    rig.deliver()
    rig.run()
    return rig


def test_old_hours_need_a_request_and_never_count_as_fresh(published):
    rig, old = published, NOON - 30 * HOUR
    rig.deliver(old)
    rig.run()
    assert rig.explain(old)["state"] == "missing"
    request = rig.reprocess("--wait", "--reason", "tape restored")
    assert request["results"] == {"published": 1, "no_input": 46, "skipped": 2}
    assert (request["reason"], request["done"], request["total"]) == ("tape restored", 49, 49)
    assert rig.revisions() == {"20250114T0600Z": 1, "20250115T1100Z": 1, "20250115T1200Z": 1}
    assert rig.latest()["key"] == KEY
    assert rig.metric("opsd_newest_product_timestamp_seconds") == NOON.timestamp()
    assert rig.metric("opsd_product_delay_seconds_count") == 2


def test_only_all_republishes_from_scenes_without_raw_files(published):
    before = published.product().tropopause_pressure
    shutil.rmtree(published.inbox)
    shutil.rmtree(published.folder / "state" / "blobs")
    published.reprocess("--only", "all", "--wait", start=NOON - HOUR)
    assert set(published.revisions().values()) == {2}
    assert published.product().tropopause_pressure.equals(before)


def test_a_new_setting_makes_history_stale_and_the_dry_run_is_the_true_plan(published):
    rig = published.configure(NEW_SETTING)
    min(rig.inbox.iterdir()).unlink()
    assert rig.run().events("run_finished") == []
    assert "other settings" in rig.explain()["stale"]
    plan = rig.reprocess("--dry-run", start=NOON - HOUR)
    assert [(step["action"], step["reason"][:17]) for step in plan] == [
        ("skip", "its raw files are"),
        ("from_raw", "stale: its scene "),
    ]
    assert rig.json("requests") == []
    request = rig.reprocess("--only", "stale", "--wait", start=NOON - HOUR, status=1)
    assert [(p["slot"], p["result"]) for p in request["problems"]] == [("2025-01-15T11:00:00Z", "raw_gone")]
    assert (rig.revisions(), rig.explain()["stale"]) == ({"20250115T1100Z": 1, "20250115T1200Z": 2}, None)


def test_a_repeated_file_does_not_bring_a_new_setting_into_history(published):
    published.configure(NEW_SETTING).deliver()
    published.run()
    assert published.product().revision == 1


def test_from_raw_takes_up_a_correction_that_came_after_the_hour_closed(published):
    published.now += 24 * HOUR
    published.deliver(seed=1)
    request = published.reprocess("--from-raw", "--wait", start=NOON - HOUR)
    assert request["results"] == {"published": 1, "unchanged": 1}


def test_a_queued_request_waits_for_the_daemon_and_can_be_cancelled(published):
    rig = published
    assert "no daemon is running" in rig.opsd("reprocess", "tropopause", *RANGE, "--only", "all").out
    rig.opsd("requests", "cancel", 1)
    rig.run()
    assert rig.product().revision == 1
    rig.opsd("reprocess", "tropopause", *RANGE, "--only", "all")
    rig.run()
    assert rig.product().revision == 2
    assert [request["state"] for request in rig.json("requests")] == ["done", "cancelled"]


def test_live_hours_go_first_and_a_request_gets_its_share(rig):
    for age in range(12):
        rig.deliver(NOON - age * HOUR)
    rig.configure(catch_up_hours=8).reprocess(start=NOON - 11 * HOUR, end=NOON - 8 * HOUR)
    runs = [run for run in rig.run().events("run_finished") if run["result"] != "unchanged"]
    order = "".join("r" if "request" in run else "c" for run in runs)
    assert (order.count("r"), order.count("c")) == (3, 9)
    assert order.index("r") < order.rindex("c")
    live = [n for n, run in enumerate(runs) if run["slot"][11:13] in ("12", "11")]
    assert live[1] <= 2


def test_a_pause_archives_scenes_and_resume_publishes_them(rig):
    rig.opsd("pause", "tropopause", "--reason", "calibration")
    rig.deliver()
    rig.run()
    assert (rig.explain()["state"], rig.revisions()) == ("held", {})
    assert rig.store.head(f"scenes/{KEY}")
    rig.opsd("resume", "tropopause")
    rig.run()
    assert rig.product().revision == 1


def test_a_withdrawal_holds_until_reprocessed_and_consumers_are_told(rig):
    told, statuses = [], iter([500])

    def consumer(path, body):
        status = next(statuses, 200)
        told.extend([json.loads(body)] if status == 200 else [])
        return status, b""

    with web_server(consumer) as url:
        rig.configure(webhook=url)
        rig.deliver(NOON - HOUR)
        rig.deliver()
        rig.run()
        bad = rig.store.get(KEY)
        rig.opsd("withdraw", "tropopause", *RANGE, "--reason", "striping")
        assert (rig.store.get(KEY), rig.store.get(f"revisions/{KEY[:-3]}_r1.nc")) == (None, bad)
        assert json.loads(rig.store.get(f"revisions/{KEY[:-3]}_r1.withdrawn.json"))["reason"] == "striping"
        assert rig.latest()["slot"] == "2025-01-15T11:00:00Z"
        rig.deliver(seed=1)
        rig.run()
        assert (rig.explain()["state"], rig.store.get(KEY)) == ("withdrawn", None)
        rig.reprocess("--wait", start=NOON)
    assert (rig.product().revision, rig.latest()["key"]) == (2, KEY)
    story = [(event["event"], event["revision"]) for event in told if event["key"] == KEY]
    assert story == [("published", 1), ("withdrawn", 1), ("published", 2)]


def test_a_store_outage_delays_publishing_and_nothing_else(rig):
    (blocker := rig.folder / "store").touch()
    (path,) = rig.deliver()
    assert "nothing is lost" in rig.run(status=1).err
    assert (rig.explain()["state"], rig.metric("opsd_store_up")) == ("publishing", 0)
    blocker.unlink()
    path.unlink()
    assert rig.run().events("run_finished") == []
    assert (rig.product().revision, rig.metric("opsd_store_up")) == (1, 1)


def test_a_product_that_waited_for_the_store_obeys_a_pause(rig):
    (blocker := rig.folder / "store").touch()
    rig.deliver()
    rig.run(status=1)
    rig.opsd("pause", "tropopause")
    blocker.unlink()
    rig.run()
    assert (rig.explain()["state"], rig.revisions()) == ("held", {})


def test_a_store_refuses_another_ledger_until_it_is_rebuilt(published):
    rig = published
    rig.opsd("withdraw", "tropopause", "--from", NOON - HOUR, "--to", NOON, "--reason", "striping")
    facts = ("slot", "state", "revision", "model", "stale")
    before = [[slot[name] for name in facts] for slot in rig.json("slots", "--from", NOON - HOUR)]
    objects = {key: rig.store.get(key) for key in rig.store.list("")}
    rig.configure(state_dir="new")
    assert "another opsd ledger" in rig.run(status=1).err
    assert {key: rig.store.get(key) for key in rig.store.list("")} == objects
    rig.opsd("ledger", "rebuild", "--take-over")
    assert rig.run().events("product_published") == []
    assert [[slot[name] for name in facts] for slot in rig.json("slots", "--from", NOON - HOUR)] == before
    rig.configure().deliver(seed=1)
    assert "another opsd ledger" in rig.run(status=1).err


def test_a_backup_restores_and_no_revision_is_lost_to_it(published):
    rig, state = published, published.folder / "state"
    rig.opsd("ledger", "backup", rig.folder / "backup.sqlite")
    rig.deliver(seed=1)
    rig.run()
    second = rig.store.get(KEY)
    for file in state.glob("ledger.sqlite*"):
        file.unlink()
    shutil.copy(rig.folder / "backup.sqlite", state / "ledger.sqlite")
    rig.deliver(seed=2)
    rig.run()
    assert second in [rig.store.get(key) for key in rig.store.list("revisions/")]


def test_retention_empties_the_cache_and_deletes_from_the_store_only_when_told(published):
    rig = published
    rig.now += 24 * 400 * HOUR
    rig.deliver(rig.now.replace(minute=0))
    rig.run()
    rig.run()
    assert len(list((rig.folder / "state" / "blobs").iterdir())) == 1
    assert (len(rig.revisions()), len(list(rig.store.list("scenes/"))), rig.explain()["runs"]) == (3, 3, [])
    rig.configure(TROPOPAUSE + "[retention]\nproduct_days = 30").run()
    assert (len(rig.revisions()), len(list(rig.store.list("scenes/"))), rig.explain()["state"]) == (
        1,
        3,
        "expired",
    )


def test_a_clock_that_was_wrong_leaves_no_missing_hours_in_the_future(rig):
    true_time, rig.now = rig.now, rig.now + 3 * HOUR
    rig.run()
    rig.now = true_time
    assert rig.run().events("clock_went_back")
    assert rig.explain()["state"] == "waiting"
    rig.now += HOUR
    rig.run()
    assert rig.explain(NOON + HOUR)["state"] == "waiting"


def test_check_names_what_to_mend_and_changes_nothing(rig):
    rig.configure('[tropopause]\nsources = ["in", "unmounted"]').deliver()
    findings = [(f["level"], f["message"]) for f in rig.json("check", status=1)]
    assert ("ok", "the file of 2025-01-15T12:00:00Z covers 100% of the grid") in findings
    assert [level for level, message in findings if "unmounted" in message] == ["error"]
    assert (list(rig.store.list("")), (rig.folder / "state").exists()) == ([], False)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (("reprocess", "ozone", *RANGE), 2, "choose from tropopause"),
        (("reprocess", "profiles", *RANGE), 2, "no [profiles] table"),
        (("reprocess", "tropopause", "--from", "yesterday", "--to", NOON), 2, "ISO 8601"),
        (("reprocess", "tropopause", "--from", NOON, "--to", NOON), 2, "earlier than"),
        (("reprocess", "tropopause", "--from", "0001-01-01", "--to", NOON), 2, "years"),
        (("reprocess", "tropopause", "--from", "2030-01-01", "--to", "2031-01-01"), 2, "future"),
        (("reprocess", "tropopause", *RANGE, "--model", "nope"), 1, "no model 'nope'"),
        (("withdraw", "tropopause", *RANGE, "--reason", "x"), 1, "nothing in that range"),
        (("requests", "cancel", 9), 1, "not running"),
        (("explain", "tropopause", "9999-12-31T23:00"), 2, "years"),
    ],
)
def test_a_mistake_gets_a_message(rig, arguments, status, message):
    assert message in rig.opsd(*arguments, status=status).err


def test_a_product_that_a_power_cut_took_before_it_was_sent_is_made_again(rig):
    (blocker := rig.folder / "store").touch()
    (path,) = rig.deliver()
    rig.run(status=1)
    blocker.unlink()
    path.unlink()
    for blob in (rig.folder / "state" / "blobs").iterdir():
        if "tropopause_pressure" in from_bytes(blob.read_bytes()):
            blob.write_bytes(b"")
    assert len(rig.run().events("staged_file_lost")) == 1
    assert (rig.explain()["state"], rig.latest()["key"]) == ("published", KEY)
