"""`opsd train`, `opsd evaluate` and `opsd models`, on the tropopause."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from opsd.pipelines.tropopause.training import train
from tests.training.archive import (
    END,
    HELD_OUT,
    HOURS,
    RANGE,
    granules,
    labels,
    tropopause_table,
    write_references,
)

LAST_HOURS = {"start": HELD_OUT[0], "end": END}


@pytest.fixture
def site(rig):
    rig.now = END
    write_references(rig.folder / "references", labels())
    return rig.configure(tropopause_table(granules()), bundled_models=False)


@pytest.fixture(scope="module")
def first_training(tmp_path_factory):
    return {"folder": tmp_path_factory.mktemp("trained")}


@pytest.fixture
def trained(site, first_training):
    """The site after `opsd train --activate`, with the held-out hours published. Later tests get a copy."""
    if "result" in first_training:
        shutil.copytree(first_training["folder"], site.folder, dirs_exist_ok=True)
    else:
        result = site.json("train", "tropopause", *RANGE, "--activate")
        site.reprocess("--wait", **LAST_HOURS)
        shutil.copytree(site.folder, first_training["folder"], dirs_exist_ok=True)
        first_training["result"] = result
    site.result, site.model = first_training["result"], first_training["result"]["model"]
    return site


def published(site):
    return np.array([site.product(hour)["tropopause_pressure"].values for hour in HELD_OUT])


def states(site):
    return {model["id"]: (model["state"], model["gate"]) for model in site.json("models", "list")}


def test_too_small_a_sample_is_refused_after_saying_what_is_lacking(site):
    write_references(site.folder / "references", {hour: labels()[hour] for hour in HOURS[:2]})
    said = site.opsd("train", "tropopause", "--from", HOURS[0], "--to", HOURS[3], status=1).err
    assert "21 hours in season, 2 usable" in said
    assert "18 lack a scene" in said
    assert "1 lack a reference: 2025-01-01T20:00:00Z" in said
    assert "needs at least 96 hours" in said
    # Without a range it spans the three scenes, which are seven hours apart.
    assert "15 hours in season, 2 usable" in site.opsd("train", "tropopause", status=1).err
    assert states(site) == {}


def test_one_command_leads_from_granules_to_an_active_model(trained):
    assert (trained.result["gate"]["passed"], trained.result["activated"]) == (True, True)
    assert states(trained) == {trained.model: ("active", "passed")}
    shown = trained.opsd("models", "show", trained.model[:15]).out
    assert "simulated FY-4A at 104.7E; Jan" in shown
    assert f"| Held out | {len(HELD_OUT)} |" in shown
    assert trained.store.head(f"models/{trained.model}/manifest.json")


def test_shuffled_labels_are_refused_and_a_rollback_undoes_an_override_exactly(trained):
    earlier, fields = published(trained), labels()
    learnt = HOURS[: -len(HELD_OUT)]
    shuffled = np.random.default_rng(0).permutation([fields[hour] for hour in learnt])
    write_references(trained.folder / "references", fields | dict(zip(learnt, shuffled, strict=True)))
    result = trained.json("train", "tropopause", *RANGE, "--activate", status=1)
    model = result["model"]
    assert [objection.partition(":")[0] for objection in result["gate"]["objections"]] == [
        "it does not beat the baseline (the forecast, or else climatology)",
        f"it does not beat {trained.model}",
    ]
    assert "--override" in trained.opsd("models", "activate", model, status=1).err
    assert states(trained) == {trained.model: ("active", "passed"), model: ("inactive", "refused")}

    trained.opsd("models", "activate", model, "--override")
    trained.reprocess("--wait", **LAST_HOURS)
    assert "does not beat" in trained.json("models", "show", model)["history"][0]["overrode"]
    assert trained.product(HELD_OUT[0]).attrs["model_gate"].startswith("overridden")
    assert np.abs(published(trained) - earlier).mean() > 1

    assert f"{trained.model} is active" in trained.opsd("models", "rollback", "tropopause").out
    trained.reprocess("--wait", **LAST_HOURS)
    np.testing.assert_array_equal(published(trained), earlier)
    assert "model_gate" not in trained.product(HELD_OUT[0]).attrs


def test_other_held_out_labels_and_a_kill_give_the_same_weights(trained, monkeypatch):
    write_references(trained.folder / "references", labels() | {h: labels()[h] + 40 for h in HELD_OUT})
    fit, steps = train.fit, []

    def watched(training, validation, out, job):
        def progress(stage, done, total):
            if stage == "training":
                steps.append(done)
                if len(steps) == total // 2:
                    raise SystemExit(137)

        return fit(training, validation, out, replace(job, progress=progress))

    monkeypatch.setattr(train, "fit", watched)
    trained.opsd("train", "tropopause", *RANGE, status=137)
    model = trained.json("train", "tropopause", *RANGE, status=1)["model"]
    assert steps.count(1) == 1
    first, second = (trained.json("models", "show", one)["manifest"] for one in (trained.model, model))
    assert first["scores"] != second["scores"]
    assert first["details"] == second["details"]
    assert first["files"] | {"README.md": ""} == second["files"] | {"README.md": ""}


def test_evaluation_scores_the_values_that_the_daemon_published(trained):
    result = trained.json("evaluate", "tropopause", "--out", trained.folder / "out")
    errors = published(trained) - [labels()[hour] for hour in HELD_OUT]
    table = result["tables"][0]
    ours = dict(zip(table["columns"], table["rows"][0], strict=True))
    assert result["samples"] == len(HELD_OUT)
    assert ours["MAE (hPa)"] == pytest.approx(np.abs(errors).mean(), abs=1e-4)
    assert ours["Bias (hPa)"] == pytest.approx(errors.mean(), abs=1e-4)
    page = Path(result["report"])
    assert json.loads(page.with_suffix(".json").read_text())["tables"] == result["tables"]
    assert "Simulated data." in page.read_text()
    assert set(re.findall(r'(?:src|href)="([^,"]*)', page.read_text())) == {"data:image/png;base64"}


def test_a_model_is_never_scored_on_what_it_has_seen(trained):
    answer = trained.opsd("evaluate", "tropopause", "--from", HOURS[0], "--to", HOURS[2], status=1)
    assert "was trained on all of them" in answer.err


def test_a_model_from_elsewhere_is_judged_before_it_serves(trained):
    exported = trained.opsd("models", "export", trained.model, "--out", trained.folder).out.strip()
    shutil.rmtree(trained.folder / "state/models")
    trained.opsd("models", "import", exported)
    assert states(trained) == {trained.model: ("inactive", None)}
    assert (
        "the baseline (the forecast, or else climatology)"
        in trained.opsd("models", "activate", trained.model).out
    )
    assert states(trained) == {trained.model: ("active", "passed")}


def test_damaged_weights_never_serve_and_come_back_from_the_store(trained):
    weights = trained.folder / "state/models" / trained.model / "network.safetensors"
    weights.unlink()
    weights.write_bytes(b"half")
    assert "damaged" in trained.opsd("models", "activate", trained.model, "--override", status=1).err
    trained.opsd("models", "restore")
    trained.opsd("models", "show", trained.model)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (("train", "tropopause", *RANGE, "--set", "epoch=3"), 2, "choose from"),
        (("train", "tropopause", *RANGE, "--set", "epochs"), 2, "KEY=VALUE"),
        (("train", "profiles", *RANGE), 2, "no [profiles] table"),
        (("train", "stations", *RANGE), 2, "none is configured"),
        (("evaluate", "tropopause"), 1, "--from and --to"),
        (("models", "activate", "nothing"), 1, "opsd models list"),
        (("models", "rollback", "tropopause"), 1, "no active model"),
        (("models", "import", __file__), 1, "opsd models export"),
    ],
)
def test_a_mistake_gets_a_message(site, arguments, status, words):
    assert words in site.opsd(*arguments, status=status).err
