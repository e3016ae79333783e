import subprocess
import sys

import pytest

from opsd.errors import OpsdError
from opsd.registry import registry as module
from opsd.registry.bundle import BadBundleError, Traits
from opsd.registry.registry import GateError, Registry, select_bundled
from opsd.storage.folder import FolderStore
from tests.registry.bundles import add_candidate, damage, make_bundle

JANUARY = Traits(month=1, satellite="FY-4A")


def activated(registry, weights, **manifest):
    return registry.activate(add_candidate(registry, weights, **manifest).id, "ana")


def test_the_newest_valid_model_serves_and_survives_a_restart(registry):
    winter = activated(registry, "a", months=(12, 1, 2), satellite="FY-4A")
    january = activated(registry, "b", months=(1,), satellite="FY-4A")
    select = Registry(registry.folder).select
    assert select("tropopause", JANUARY) == january
    assert select("tropopause", Traits(month=2, satellite="FY-4A")) == winter
    assert select("tropopause", Traits(month=7, satellite="FY-4A")) is None
    assert select("tropopause", Traits(month=1, satellite="FY-4B")) is None
    assert select("tropopause", Traits(month=1, satellite="FY-4A", simulated=True)) is None
    assert select("profiles", JANUARY) is None


def test_a_refused_model_needs_an_override_which_is_recorded(registry):
    old = activated(registry, "a")
    poor = add_candidate(registry, "b", objection="it does not beat the baseline")
    with pytest.raises(GateError, match=r"does not beat the baseline.*--override"):
        registry.activate(poor.id, "ana")
    assert registry.select("tropopause", JANUARY) == old
    registry.activate(poor.id, "ana", override=True)
    assert (registry.overridden(poor.id), registry.overridden(old.id)) == (True, False)
    assert (registry.history()[-1].by, registry.history()[-1].overrode) == (
        "ana",
        "it does not beat the baseline",
    )


def test_a_verdict_lapses_when_another_model_becomes_active(registry):
    first = add_candidate(registry, "a")
    assert registry.waiting("tropopause") == first
    activated(registry, "b")
    assert registry.waiting("tropopause") is None
    with pytest.raises(GateError, match="not been judged"):
        registry.activate(first.id, "ana")


def test_only_a_passed_and_undismissed_candidate_waits(registry):
    good = add_candidate(registry, "a")
    add_candidate(registry, "b", objection="poor")
    assert registry.waiting("tropopause") == good
    registry.dismiss(good)
    assert registry.waiting("tropopause") is None


def test_rivals_are_the_models_that_would_lose_work(registry):
    general = activated(registry, "a", pipeline="stations")
    activated(registry, "b", pipeline="stations", station="QOMS")
    winter = activated(registry, "c", pipeline="stations", station="NAMCO", months=(1, 2))

    def rivals(**validity):
        return registry.rivals(make_bundle(registry.folder.parent, "d", "stations", **validity))

    assert rivals(station="NAMCO") == [winter, general]
    assert rivals(station="NAMCO", months=(1,)) == [winter]
    assert rivals(station="NAMCO", simulated=True) == []


def test_damaged_weights_are_refused_even_with_an_override_until_added_again(registry, tmp_path):
    old, new = activated(registry, "a"), add_candidate(registry, "b")
    damage(new.path / "weights.txt")
    with pytest.raises(BadBundleError, match=r"weights\.txt"):
        registry.activate(new.id, "ana", override=True)
    assert Registry(registry.folder).select("tropopause", JANUARY) == old
    registry.add(make_bundle(tmp_path, "b").path)
    assert registry.activate(new.id, "ana") == new


def test_an_edited_manifest_does_not_widen_what_a_model_serves(registry):
    manifest = activated(registry, "a", satellite="FY-4B").path / "manifest.json"
    manifest.chmod(0o644)
    manifest.write_text(manifest.read_text().replace("FY-4B", "FY-4A"))
    assert Registry(registry.folder).select("tropopause", JANUARY) is None


def test_rollback_undoes_one_activation_at_a_time(registry):
    first, second = activated(registry, "a"), activated(registry, "b")
    registry.activate(second.id, "ana")
    assert registry.rollback("tropopause", None, "ana") == second
    assert registry.select("tropopause", JANUARY) == first
    registry.rollback("tropopause", None, "ana")
    assert registry.select("tropopause", JANUARY) is None
    assert registry.waiting("tropopause") is None
    with pytest.raises(OpsdError, match="no active model"):
        registry.rollback("tropopause", None, "ana")


def test_rollback_to_a_damaged_model_is_refused(registry):
    first, second = activated(registry, "a"), activated(registry, "b")
    damage(first.path / "weights.txt")
    with pytest.raises(BadBundleError):
        registry.rollback("tropopause", None, "ana")
    assert registry.select("tropopause", JANUARY) == second


def test_rollback_of_a_station_leaves_the_others(registry):
    general = activated(registry, "a", pipeline="stations")
    activated(registry, "b", pipeline="stations", station="QOMS")
    other = activated(registry, "c", pipeline="stations", station="NAMCO")
    registry.rollback("stations", "QOMS", "ana")
    assert registry.active("stations") == [other, general]


def test_an_upgrade_never_changes_the_active_model(registry, tmp_path, monkeypatch):
    shipped = {}
    for release in ("old", "new"):
        (tmp_path / release).mkdir()
        shipped[release] = make_bundle(tmp_path / release, release).id
        monkeypatch.setattr(module, "BUNDLED", tmp_path / release)
        registry.adopt_bundled()
    assert registry.select("tropopause", JANUARY).id == shipped["old"]
    assert registry.get(shipped["new"]).id == select_bundled("tropopause", JANUARY).id


def test_a_model_is_found_by_any_unambiguous_start(registry):
    first, _ = add_candidate(registry, "a"), add_candidate(registry, "b")
    assert registry.get(first.digest[:6]) == registry.get(first.id[:-3]) == first
    with pytest.raises(OpsdError, match="could be any"):
        registry.get("tropopause")
    with pytest.raises(OpsdError, match="no model"):
        registry.get("../models")


@pytest.mark.parametrize(
    ("text", "words"), [('{"format_version": 99, "new": 1}', "upgrade"), ("{", "damaged")]
)
def test_an_unreadable_state_is_never_taken_for_an_empty_one(registry, text, words):
    activated(registry, "a")
    (registry.folder / "active.json").write_text(text)
    with pytest.raises(OpsdError, match=words):
        registry.reload()


def test_the_parent_side_imports_no_array_library():
    code = "import sys, opsd.daemon.training.supervisor, opsd.cli.models; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_lost_registry_is_restored_from_the_store(registry, tmp_path):
    store = FolderStore(tmp_path / "store")
    first = activated(registry, "a")
    registry.push(store)
    forced = registry.activate(add_candidate(registry, "b", objection="poor").id, "ana", override=True)
    waiting = add_candidate(registry, "c")
    registry.push(store)

    restored = Registry(tmp_path / "restored")
    restored.pull(store)
    assert [bundle.id for bundle in restored.active("tropopause")] == [forced.id, first.id]
    assert restored.history() == registry.history()
    assert restored.waiting("tropopause").id == waiting.id


def test_pushing_again_writes_nothing_and_never_spreads_damage(registry, tmp_path, monkeypatch):
    store = FolderStore(tmp_path / "store")
    bundle = activated(registry, "a")
    registry.push(store)
    damage(bundle.path / "weights.txt")
    monkeypatch.setattr(store, "put", lambda key, *rest: pytest.fail(f"{key} was written again"))
    Registry(registry.folder).push(store)
    registry.rollback("tropopause", None, "ana")
    registry.pull(store)
    assert (bundle.path / "weights.txt").read_text() == "a"
    assert registry.active("tropopause") == []
