"""A withdrawal means that something was wrong, and so does `forget`."""

import numpy as np
import pytest

from opsd.config import load_config
from opsd.series import Series
from opsd.times import HOUR
from opsd.training.samples import Inventory
from tests.daemon.rig import NOON
from tests.daemon.test_stations import MARCH, YEAR, month, table, write
from tests.operations.test_commands import KEY, RANGE
from tests.operations.test_recovery import observed, rebuild


def withdraw(rig, start=NOON, end=NOON + HOUR, pipeline="tropopause"):
    return rig.opsd("withdraw", pipeline, "--from", start, "--to", end, "--reason", "calibration").out


def test_it_covers_held_and_awaited_hours_even_after_a_lost_disk(rig):
    rig.deliver(NOON - 3 * HOUR)
    rig.run()
    rig.opsd("pause", "tropopause")
    rig.deliver(NOON - 2 * HOUR)
    rig.deliver()
    rig.run()
    reply = withdraw(rig, NOON - 3 * HOUR, NOON)
    assert reply.startswith("1 products are withdrawn to revisions/; 2 slots that had no product")
    rig.deliver(NOON - HOUR)
    rig.opsd("resume", "tropopause")
    rig.run()
    assert list(rig.revisions()) == ["20250115T1200Z"]
    rebuild(rig)
    rig.run()
    assert list(rig.revisions()) == ["20250115T1200Z"]


@pytest.fixture
def closed(rig):
    """An hour that was published, has closed, and is withdrawn. Gives its values."""
    rig.deliver()
    rig.run()
    wrong = rig.product().tropopause_pressure
    rig.now += 24 * HOUR
    withdraw(rig)
    return wrong


def test_reprocessing_reads_the_mended_granule(rig, closed):
    rig.deliver(seed=1)
    rig.opsd("reprocess", "tropopause", *RANGE, "--wait")
    assert not rig.product().tropopause_pressure.equals(closed)


def test_without_granules_it_says_so_and_uses_the_scene_only_if_told(rig, closed):
    next(rig.inbox.iterdir()).unlink()
    (problem,) = rig.reprocess("--wait", start=NOON, status=1)["problems"]
    assert (problem["result"], "--from-scene" in problem["note"], rig.store.get(KEY)) == (
        "raw_gone",
        True,
        None,
    )
    rig.reprocess("--from-scene", "--wait", start=NOON)
    assert rig.product().tropopause_pressure.equals(closed)


def test_withdrawing_again_holds_against_a_request_that_has_yet_to_run(rig, closed):
    rig.reprocess(start=NOON)
    withdraw(rig)
    rig.run()
    assert (rig.store.get(KEY), rig.json("requests")[0]["results"]) == (None, {"withdrawn": 1})


def test_its_scene_is_not_trained_on_until_it_is_reprocessed(rig, closed):
    assert Inventory(load_config(rig.path), Series("tropopause")).traits == {}
    rig.reprocess("--wait", start=NOON)
    assert list(Inventory(load_config(rig.path), Series("tropopause")).traits) == [NOON]


def test_an_open_month_loses_some_hours_without_going_dark(rig):
    rig.now = MARCH + 200 * HOUR
    air = write(rig.configure(table()), "2024-03-01 01:00", 200)
    rig.run()
    wrong = {"time": air.index[50:53]}
    assert "made again without those hours" in withdraw(rig, MARCH + 50 * HOUR, MARCH + 53 * HOUR, "stations")
    assert rig.latest("stations")["revision"] == 2
    rebuild(rig)
    rig.now += HOUR
    write(rig, "2024-03-01 01:00", 201)
    rig.run()
    flags = month(rig).Ta_flag
    is_excluded = flags & flags.flag_masks[flags.flag_meanings.split().index("excluded")] != 0
    assert (list(flags.time[is_excluded].values), observed(rig)) == (list(air.index[50:53].values), 198)
    (sample,) = Inventory(load_config(rig.path), Series("stations", "A")).samples
    assert sample.scene().Ta.sel(wrong).isnull().all()

    rig.reprocess("--only", "all", "--wait", **YEAR)
    assert month(rig).Ta_flag.sel(wrong).all()
    rig.reprocess("--wait", pipeline="stations", start=MARCH + 50 * HOUR, end=MARCH + 53 * HOUR)
    np.testing.assert_allclose(month(rig).Ta.sel(wrong), air.iloc[50:53], atol=1e-5)
    assert observed(rig) == 201


def test_forget_takes_a_files_rows_out_until_it_is_undone(rig):
    write(rig.configure(table()), "2024-03-01 01:00", 100)
    write(rig, "2024-03-30 01:00", 100, "A_of_another.csv")
    rig.run()
    assert "its files include A.csv" in rig.opsd("forget", "A", "--file", "B.csv", status=1).err
    rig.opsd("forget", "A", "--file", "A_of_another.csv")
    assert (observed(rig), list(rig.revisions("stations"))) == (100, ["202403"])
    rebuild(rig)
    rig.run()
    assert (observed(rig), list(rig.revisions("stations"))) == (100, ["202403"])
    rig.opsd("forget", "A", "--file", "A_of_another.csv", "--undo")
    assert (observed(rig), list(rig.revisions("stations"))) == (148, ["202403", "202404"])


def test_a_rollback_that_leaves_no_model_says_so_first_and_so_does_a_request(rig):
    rig.deliver()
    rig.run()
    assert "no model serves tropopause this month" in rig.opsd("models", "rollback", "tropopause").err
    assert rig.reprocess("--wait", start=NOON, status=1)["problems"][0]["result"] == "no_model"


def test_a_reason_that_is_not_text_gets_a_message(rig):
    assert "UTF-8" in rig.opsd("pause", "tropopause", "--reason", "caf\udce9", status=2).err
