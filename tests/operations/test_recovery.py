"""The store is the truth: restores, lost disks, lost mounts and lost objects."""

import json
import shutil

import pytest

from opsd.times import HOUR
from tests.daemon.rig import NOON, TROPOPAUSE
from tests.daemon.test_stations import APRIL, MARCH, YEAR, month, table, write
from tests.operations.test_commands import KEY, RANGE

MARCH_SCENE = "scenes/stations/A/2024/A_202403.nc"


def back_up(rig):
    rig.opsd("ledger", "backup", rig.folder / "backup.sqlite")


def restore(rig):
    for file in rig.folder.glob("state/ledger.sqlite*"):
        file.unlink()
    shutil.copy(rig.folder / "backup.sqlite", rig.folder / "state/ledger.sqlite")


def rebuild(rig):
    shutil.rmtree(rig.folder / "state")
    rig.opsd("ledger", "rebuild", "--take-over")


def unmount(rig):
    (rig.folder / "store").rename(rig.folder / "mounted")
    (rig.folder / "store").mkdir()


def mount(rig):
    (rig.folder / "store").rmdir()
    (rig.folder / "mounted").rename(rig.folder / "store")


def observed(rig, start=MARCH):
    return int(month(rig, start).Ta_observed.count())


def errors(rig, status):
    return [
        found["message"] for found in rig.json("check", "--deep", status=status) if found["level"] == "error"
    ]


each_way_back = pytest.mark.parametrize("recover", [restore, rebuild])


@each_way_back
def test_withdrawals_pauses_and_revision_numbers_outlive_the_ledger(rig, recover):
    rig.deliver(NOON - HOUR)
    rig.deliver()
    rig.run()
    back_up(rig)
    rig.deliver(seed=1)
    rig.run()
    rig.opsd("withdraw", "tropopause", "--from", NOON - HOUR, "--to", NOON, "--reason", "striping")
    rig.opsd("pause", "tropopause", "--reason", "calibration")
    recover(rig)
    rig.deliver(seed=2)
    assert rig.run().events("product_published") == []
    assert rig.json("status")["pipelines"]["tropopause"]["paused"]["reason"] == "calibration"
    rig.opsd("resume", "tropopause")
    rig.run()
    assert (rig.explain(NOON - HOUR)["state"], rig.revisions()) == ("withdrawn", {"20250115T1200Z": 3})


@each_way_back
def test_an_expired_product_stays_deleted_and_keeps_its_number(rig, recover):
    rig.deliver()
    rig.run()
    back_up(rig)
    rig.now += 24 * 40 * HOUR
    rig.deliver(rig.now.replace(minute=0))
    rig.run()
    rig.configure(TROPOPAUSE + "[retention]\nproduct_days = 30").run()
    recover(rig.configure())
    rig.run()
    assert (rig.explain()["state"], rig.store.get(KEY)) == ("expired", None)
    rig.reprocess("--only", "all", "--wait", start=NOON)
    assert rig.product().revision == 2


def test_a_rollback_outlives_a_restore_of_the_whole_state_folder(rig):
    rig.run()
    shutil.copytree(rig.folder / "state", rig.folder / "snapshot")
    rig.opsd("models", "rollback", "tropopause")
    after = rig.json("models", "list")
    shutil.rmtree(rig.folder / "state")
    (rig.folder / "snapshot").rename(rig.folder / "state")
    rig.run()
    assert rig.json("models", "list") == after


@pytest.mark.parametrize("store_is_away", [False, True])
def test_a_restored_ledger_adds_to_the_rows_that_only_the_store_has(rig, store_is_away):
    rig.now = APRIL + 300 * HOUR
    write(rig.configure(table()), "2024-03-20 01:00", 100)
    rig.run()
    back_up(rig)
    write(rig, "2024-04-01 01:00", 240)
    rig.run()
    restore(rig)
    write(rig, "2024-04-11 01:00", 24)
    if store_is_away:
        unmount(rig)
        rig.run(status=1)
        (rig.inbox / "A.csv").unlink()
        mount(rig)
    assert rig.run().events("ledger_caught_up")
    assert (observed(rig), observed(rig, APRIL), month(rig, APRIL).revision > 1) == (100, 264, True)
    assert rig.run().events("ledger_caught_up") == []


def test_an_empty_mount_point_is_never_taken_for_the_store(rig):
    rig.deliver(NOON - HOUR)
    rig.run()
    unmount(rig)
    rig.deliver()
    assert "has no owner.json" in rig.run(status=1).err
    assert "has no owner.json" in errors(rig, 1)[0]
    mount(rig)
    rig.run()
    assert rig.revisions() == {"20250115T1100Z": 1, "20250115T1200Z": 1}


def test_a_store_that_is_restored_from_a_backup_is_brought_forward(rig):
    rig.now = NOON + HOUR / 2
    write(rig.configure(TROPOPAUSE + table()), "2025-01-05 01:00", 100)
    rig.deliver()
    rig.run()
    shutil.copytree(rig.folder / "store", rig.folder / "earlier")
    write(rig, "2025-01-09 05:00", 20)
    rig.opsd("withdraw", "tropopause", *RANGE, "--reason", "striping")
    rig.run()
    shutil.rmtree(rig.folder / "store")
    (rig.folder / "earlier").rename(rig.folder / "store")
    assert rig.run().events("store_went_back")
    assert (rig.revisions(), observed(rig, NOON), errors(rig, 0)) == ({}, 120, [])


def test_lost_orders_are_found_and_written_again(rig):
    rig.opsd("pause", "tropopause")
    rig.store.delete("control/tropopause.json")
    assert errors(rig, 1)[0].startswith("control/tropopause.json is missing")
    rig.reprocess("--only", "missing", "--wait", start=NOON - HOUR)
    assert errors(rig, 0) == []


def test_a_ledger_that_the_first_release_rebuilt_takes_up_the_stores_pause(rig):
    rig.deliver(NOON - HOUR)
    rig.run()
    back_up(rig)
    rig.opsd("pause", "tropopause")
    restore(rig)
    rig.store.put(
        "owner.json", json.dumps({"ledger": json.loads(rig.store.get("owner.json"))["owner"]}).encode()
    )
    rig.deliver()
    rig.run()
    assert rig.explain()["state"] == "held"


def test_a_month_that_loses_measured_hours_is_kept_in_revisions(rig):
    write(rig.configure(table()), "2024-03-05 01:00", 70)
    rig.run()
    only_copy = rig.store.get(MARCH_SCENE.removeprefix("scenes/"))
    rig.store.delete(MARCH_SCENE)
    rebuild(rig)
    write(rig, "2024-03-15 01:00", 99)
    assert rig.run().events("measured_hours_lost")
    assert rig.store.get("revisions/stations/A/2024/A_202403_r1.nc") == only_copy


def test_the_first_release_does_not_take_the_store_for_its_own(rig):
    rig.run()
    assert "ledger" not in json.loads(rig.store.get("owner.json"))


def test_rows_whose_staged_scene_is_lost_are_read_again(rig):
    rig.now = APRIL
    write(rig.configure(table()), "2024-03-01 01:00", 100)
    rig.run()
    unmount(rig)
    write(rig, "2024-03-05 05:00", 20)
    rig.run(status=1)
    shutil.rmtree(rig.folder / "state/blobs")
    mount(rig)
    assert rig.run().events("staged_file_lost")
    assert (observed(rig), errors(rig, 0)) == (120, [])


@pytest.mark.parametrize("key", [KEY, f"scenes/{KEY}", "tropopause/latest.json"])
@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_bytes(b"rotten")])
def test_a_deep_check_names_a_lost_object_and_a_plain_request_mends_it(rig, key, harm):
    rig.deliver()
    rig.run()
    shutil.rmtree(rig.folder / "state/blobs")
    harm(rig.folder / "store" / key)
    (error,) = errors(rig, 1)
    assert error.startswith(key)
    remedy = error.split("`")[1].split()[1:] if key != KEY else ("reprocess", "tropopause", *RANGE)
    rig.opsd(*remedy, "--wait")
    assert errors(rig, 0) == []
    assert rig.product().revision == rig.latest()["revision"] == (2 if key == KEY else 1)
    assert rig.store.get(f"revisions/{KEY[:-3]}_r1.nc") is None


def test_a_lost_month_stops_no_live_rows_and_is_made_again_from_the_files(rig):
    write(rig.configure(table()), "2024-03-05 01:00", 100, "A_old.csv")
    rig.run()
    shutil.rmtree(rig.folder / "state/blobs")
    rig.store.delete(MARCH_SCENE)
    write(rig, "2024-03-05 01:00", 101, "A_old.csv")
    write(rig, "2024-06-05 01:00", 50)
    rig.run(status=None)
    problems = rig.reprocess("--wait", status=1, **YEAR)["problems"]
    assert MARCH_SCENE in problems[0]["note"]
    rig.reprocess("--from-raw", "--wait", **YEAR)
    rig.now += HOUR
    rig.run()
    assert (observed(rig), observed(rig, MARCH.replace(month=6)), errors(rig, 0)) == (101, 50, [])


def test_a_damaged_cache_gives_way_to_the_store(rig):
    rig.deliver()
    rig.run()
    for blob in rig.folder.glob("state/blobs/*"):
        blob.write_bytes(blob.read_bytes()[:-9])
    assert rig.reprocess("--only", "all", "--wait", start=NOON)["results"] == {"published": 1}


def test_one_object_without_metadata_does_not_stop_a_rebuild(rig):
    write(rig.configure(table()), "2024-03-05 01:00", 100)
    rig.run()
    (rig.folder / f"store/.opsd/metadata/{MARCH_SCENE}.json").write_text("{")
    rebuild(rig)
    write(rig, "2024-03-09 05:00", 20)
    rig.run()
    assert observed(rig) == 120
