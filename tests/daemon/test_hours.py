"""The life of a satellite hour, as an operator and a reader of the store see it."""

import hashlib
import json
import os
from datetime import timedelta

import numpy as np
import pytest

from opsd.errors import BadProductError
from opsd.formats.netcdf import from_bytes
from opsd.processing import granules as scene_steps
from opsd.processing import make
from opsd.storage.store import open_store
from opsd.times import HOUR
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, granules
from tests.pipelines.profiles.stand_in import activate_stand_in
from tests.servers import new_bucket

KEY = "tropopause/2025/01/15/tropopause_20250115T1200Z.nc"
MINUTE = timedelta(minutes=1)


def test_an_hour_is_published_once_with_its_scene_and_pointer(rig, check_cf):
    (path,) = rig.deliver()
    (run,) = rig.run().events("run_finished")
    product = rig.product()
    assert (run["result"], product.revision, product.opsd_simulated) == ("published", 1, "true")
    assert json.loads(product.inputs)[0]["name"] == path.name
    assert rig.store.head(f"scenes/{KEY}")["kinds"] == "agri"
    assert (rig.latest()["key"], rig.latest()["sha256"]) == (
        KEY,
        hashlib.sha256(rig.store.get(KEY)).hexdigest(),
    )
    assert path.read_bytes() == granules("tropopause", NOON)[0].read_bytes()
    check_cf(rig.folder / "store" / KEY)
    assert rig.run().events("run_finished") == []


def test_an_hour_waits_until_its_deadline_then_is_missing_until_a_late_file_comes(rig):
    rig.run()
    assert rig.explain()["state"] == "waiting"
    rig.now = NOON + 30 * MINUTE
    assert rig.run().events("slot_missing")[0]["slot"] == "2025-01-15T12:00:00Z"
    assert rig.explain()["state"] == "missing"
    rig.now += 5 * HOUR
    rig.deliver()
    rig.run()
    assert rig.explain()["state"] == "published"


def test_a_repeat_makes_nothing_and_a_correction_makes_a_revision(rig):
    rig.deliver()
    rig.run()
    first = rig.store.get(KEY)
    rig.deliver()
    rig.deliver(rename=lambda name: f"Z_SATE_C_BAWX_20250115121600_P_{name}".lower())
    rig.run()
    assert rig.revisions() == {"20250115T1200Z": 1}
    rig.deliver(seed=1)
    rig.run()
    assert rig.product().revision == 2
    assert rig.store.get(f"revisions/{KEY[:-3]}_r1.nc") == first
    assert not rig.product().tropopause_pressure.equals(from_bytes(first).tropopause_pressure)


def test_an_older_file_under_another_name_does_not_undo_a_correction(rig):
    rig.deliver(seed=1)
    rig.run()
    (old,) = rig.deliver(rename=lambda name: f"resent_{name}")
    os.utime(old, (1e9, 1e9))
    rig.run()
    assert rig.product().revision == 1
    assert "is older than" in rig.explain()["inputs"][-1]["note"]


def test_catch_up_goes_newest_first_and_no_further_than_told(rig):
    for age in (7, 3, 0, 5):
        rig.deliver(NOON - age * HOUR)
    runs = [(run["slot"][11:13], run["result"]) for run in rig.run().events("run_finished")]
    assert [hour for hour, result in runs if result != "unchanged"] == ["12", "09", "07"]
    assert rig.latest()["key"] == KEY


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda data: b"", "empty"),
        (lambda data: data[:50_000], "damaged"),
        (lambda data: b"<html>" * 99, "foreign"),
    ],
)
def test_a_bad_file_is_named_once_counted_and_stops_nothing(rig, damage, reason):
    (path,) = rig.deliver()
    path.write_bytes(bad := damage(path.read_bytes()))
    rig.deliver(NOON - HOUR)
    (refusal,) = rig.run().events("input_refused")
    assert (refusal["file"], refusal["reason"]) == (str(path), reason)
    rig.now += HOUR
    assert rig.run().events("input_refused") == []
    assert rig.metric("opsd_inputs_refused_total", reason=reason) == 1
    assert refusal["cause"] in rig.explain()["reason"]
    assert (rig.revisions(), path.read_bytes()) == ({"20250115T1100Z": 1}, bad)


def test_a_file_still_being_written_is_not_ready_and_is_refused_only_once_it_stops(rig):
    rig.configure(settle_seconds=3600)
    growing, stalled = rig.deliver()[0], rig.deliver(NOON - HOUR)[0]
    for path in (growing, stalled):
        path.write_bytes(path.read_bytes()[:50_000])
    answer = rig.run()
    assert (len(answer.events("input_not_ready")), answer.events("input_refused")) == (2, [])
    assert rig.explain(NOON - HOUR)["state"] == "waiting"
    rig.deliver()
    rig.now += HOUR
    assert [event["file"] for event in rig.run().events("input_refused")] == [str(stalled)]
    assert rig.revisions() == {"20250115T1200Z": 1}


def test_a_damaged_or_vanished_file_leaves_the_product_alone(rig):
    (path,) = rig.deliver()
    rig.run()
    path.write_bytes(b"")
    rig.run()
    path.unlink()
    rig.run()
    assert (rig.explain()["state"], rig.product().revision) == ("published", 1)


def test_simulated_files_are_refused_until_the_site_allows_them(rig):
    rig.configure(simulated=False).deliver()
    assert rig.run().events("input_refused")[0]["reason"] == "simulated"
    assert list(rig.store.list("scenes/")) == []
    rig.configure().run()
    assert rig.product().revision == 1


def test_without_a_model_the_scene_is_kept_and_the_slot_is_filled_later(rig):
    rig.configure(bundled_models=False)
    (path,) = rig.deliver()
    rig.run()
    assert (rig.explain()["state"], rig.revisions()) == ("no_model", {})
    assert "opsd train tropopause" in rig.explain()["reason"]
    assert rig.metric("opsd_model_missing", pipeline="tropopause") == 1
    path.unlink()
    rig.now += 100 * HOUR
    rig.configure().run()
    assert rig.product().revision == 1
    assert rig.metric("opsd_model_missing", pipeline="tropopause") == 0


def test_hours_outside_the_months_are_out_of_season(rig):
    rig.configure(TROPOPAUSE + "months = [6, 7]").deliver()
    assert rig.run().events("slot_missing") == []
    assert (rig.explain()["state"], rig.metric("opsd_in_season")) == ("out_of_season", 0)


def test_profiles_wait_for_all_then_go_degraded_then_are_patched(rig):
    activate_stand_in(rig.configure(PROFILES)).deliver(pipeline="profiles", only="tqprof")
    rig.run()
    assert "waiting for sw038" in rig.explain(pipeline="profiles")["reason"]
    rig.now = NOON + 40 * MINUTE
    rig.run()
    unrefined = rig.product(pipeline="profiles")
    assert (unrefined.refinement, rig.explain(pipeline="profiles")["degraded"][:13]) == (
        "none",
        "without sw038",
    )
    next(rig.inbox.iterdir()).unlink()
    rig.deliver(pipeline="profiles", only="le1b")
    rig.deliver(pipeline="profiles", only="cld")
    rig.run()
    refined = rig.product(pipeline="profiles")
    assert (refined.revision, len(json.loads(refined.inputs))) == (2, 12)
    assert refined.refinement != "none"

    key = "scenes/profiles/2025/01/15/profiles_20250115T1200Z.nc"
    before = from_bytes(rig.store.get(key)).brightness_temperature
    for path in rig.inbox.iterdir():
        path.unlink()
    rig.deliver(pipeline="profiles", only="ir105", seed=1)
    rig.run()
    changed = (from_bytes(rig.store.get(key)).brightness_temperature != before).any(["lat", "lon"])
    assert list(changed.channel[changed].values) == ["ir105"]


def test_the_earlier_source_wins_whichever_comes_first(rig):
    rig.configure('[tropopause]\nsources = ["best", "in"]')
    (rig.folder / "best").mkdir()
    rig.deliver(seed=1)
    rig.run()
    rig.deliver(rename=lambda name: f"../best/{name}")
    rig.run()
    best = rig.product()
    rig.deliver(seed=2)
    rig.run()
    assert best.revision == rig.product().revision == 2


def test_an_s3_source_gives_the_same_values_as_a_folder(rig, moto_endpoint):
    bucket, (path,) = new_bucket(moto_endpoint, "fy4"), rig.deliver()
    rig.run()
    expected = rig.product().tropopause_pressure
    open_store(bucket).put(f"20250115/{path.name}", path.read_bytes())
    source = f'{{ url = "{bucket.url}/{{time:%Y%m%d}}/", endpoint_url = "{moto_endpoint}" }}'
    rig.configure(f"[tropopause]\nsources = [{source}]", store="other", state_dir="other-state").run()
    np.testing.assert_array_equal(rig.product().tropopause_pressure, expected)
    assert list((rig.folder / "other-state" / "scratch").iterdir()) == []


def test_a_lost_source_is_reported_and_the_others_go_on(rig):
    rig.configure('[tropopause]\nsources = ["unmounted", "in"]').deliver()
    assert "unmounted" in rig.run().events("source_failed")[0]["cause"]
    assert (rig.metric("opsd_source_up", source="0"), rig.product().revision) == (0, 1)


def fail(monkeypatch, step, errors):
    """Make a step raise these errors, one at each call, before it works again."""
    steps = scene_steps if step == "make_scene" else make
    works, errors = getattr(steps, step), list(errors)

    def failing(*arguments):
        if errors:
            raise errors.pop()
        return works(*arguments)

    monkeypatch.setattr(steps, step, failing)


@pytest.mark.parametrize("step", ["make_scene", "make_product"])
def test_a_passing_error_loses_neither_a_file_nor_its_correction(rig, monkeypatch, step):
    for revision in (1, 2):
        fail(monkeypatch, step, [MemoryError()])
        rig.deliver(seed=revision)
        assert [run["result"] for run in rig.run().events("run_finished")] == ["crashed", "published"]
        assert rig.product().revision == revision


@pytest.mark.parametrize("step", ["make_scene", "make_product"])
@pytest.mark.parametrize("errors", [[ValueError("absurd")] * 3, [BadProductError("absurd")]])
def test_a_lasting_error_fails_the_slot_once_and_a_request_mends_it(rig, monkeypatch, step, errors):
    fail(monkeypatch, step, errors)
    rig.deliver()
    assert len(rig.run(status=1).events("run_finished")) == len(errors)
    rig.now += HOUR
    assert rig.run().events("run_finished") == []
    assert (rig.explain()["state"], rig.explain()["reason"][-6:]) == ("failed", "absurd")
    assert rig.reprocess("--only", "failed", "--wait", start=NOON)["results"]["published"] == 1
