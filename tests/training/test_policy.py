"""When the daemon trains by itself."""

from datetime import UTC, datetime, timedelta

import pytest

from opsd.contract.training import Sample
from opsd.pipelines import find_pipeline
from opsd.registry.bundle import Bundle, Manifest, Traits, Validity
from opsd.settings.training import TrainingSettings
from opsd.times import HOUR
from opsd.training.policy import decide

START = datetime(2025, 1, 1, tzinfo=UTC)
DAY = timedelta(days=1)
NOW = START + 70 * DAY


def decision(days, last=None, model=None, now=NOW, satellite=lambda slot: "FY-4B", **settings):
    slots = [START + hour * HOUR for hour in range(24 * days)]
    traits = {slot: Traits(month=slot.month, satellite=satellite(slot)) for slot in slots}
    return decide(
        find_pipeline("tropopause"),
        traits,
        [Sample(slot, None, None) for slot in slots],
        lambda one: model if model and model.manifest.validity.covers(one) else None,
        last,
        TrainingSettings(**settings),
        now,
    )


def model_of(*months):
    validity = Validity(months=months)
    return Bundle(None, Manifest(pipeline="tropopause", kind="", validity=validity, trained_to=START), "")


def ended(outcome, days=20):
    return decision(days).attempt.model_copy(update={"outcome": outcome})


def test_the_number_of_samples_that_it_asks_for_is_enough():
    early = decision(5)
    assert (early.state, early.found, early.attempt) == ("collecting", 120, None)
    assert early.needed == 19 * 24
    assert (decision(18).state, decision(19).state) == ("collecting", "training")


def test_it_only_says_so_when_automatic_training_is_off():
    assert (decision(20, automatic=False).state, decision(20, automatic=False).attempt) == ("ready", None)


def test_a_killed_attempt_resumes_on_its_own_samples():
    assert len(decision(25, last=decision(20).attempt).samples) == 20 * 24


@pytest.mark.parametrize("outcome", ["refused", "failed", "passed"])
def test_the_next_try_waits_for_a_quarter_more_samples(outcome):
    assert decision(24, last=ended(outcome)).attempt is None
    assert decision(25, last=ended(outcome)).attempt


def test_only_a_failure_is_tried_again_on_the_same_data():
    assert decision(20, last=ended("failed"), now=NOW + 2 * DAY).attempt
    assert decision(20, last=ended("refused"), now=NOW + 2 * DAY).attempt is None


def test_new_options_are_tried_at_once():
    assert decision(20, last=ended("refused"), options={"tropopause": {"width": 32}}).attempt


def test_a_new_month_gets_a_model_that_leaves_the_old_month_alone():
    assert decision(31, model=model_of(1)).state == "serving"
    assert decision(32, model=model_of(1)).state == "collecting"
    assert decision(40, model=model_of(1)).attempt.months == (2,)


def test_retraining_is_opt_in():
    assert decision(40, model=model_of(1, 2)).state == "serving"
    assert decision(40, model=model_of(1, 2), retrain_days=60).state == "serving"
    assert decision(40, model=model_of(1, 2), retrain_days=30).attempt.months == (1, 2)


def test_the_scenes_of_a_retired_satellite_do_not_count():
    assert decision(30, satellite=lambda slot: "FY-4A" if slot.day < 29 else "FY-4B").found == 48
