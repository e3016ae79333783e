"""Each failure is injected into a healthy site; the alerts, the page and `status` must then say the same."""

import re
import shutil
import threading
from datetime import timedelta
from types import SimpleNamespace

import h5py
import pytest
import yaml

from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.daemon.publish import deadlines
from opsd.daemon.worker.messages import Outcome, Result
from opsd.errors import BadProductError, StoreError
from opsd.ledger import facts
from opsd.monitoring import metrics, page
from opsd.monitoring.health import Rule
from opsd.pipelines.tropopause import infer
from opsd.registry.registry import Registry
from opsd.series import Series
from opsd.storage.folder import FolderStore
from opsd.times import HOUR
from opsd.training.status import Skill, TrainingStatus, write_statuses
from tests.daemon.fixtures import ThreadWorker
from tests.daemon.rig import NOON, PROFILES, STATION, TROPOPAUSE
from tests.formats.grib_files import message
from tests.monitoring.promtool import DEPLOY, promtool
from tests.registry.bundles import add_candidate
from tests.servers import free_port, web_server

MINUTE = timedelta(minutes=1)
DAY = timedelta(days=1)
MAST = STATION.format("mast", "mast", 38.1, -121.6, 10, "+00:00")
WITH_REFERENCES = f'{TROPOPAUSE}references = ["references"]\n'
FAILURES = {}


@pytest.fixture(autouse=True)
def no_learner(monkeypatch):
    """It costs a process for each run. Its findings are written for it."""
    monkeypatch.setattr("opsd.daemon.service._may_train", lambda instance: False)


def told(rig, pipeline="tropopause"):
    """The alerts and the pipeline's verdict, once all four ways of telling them have been compared."""
    health = rig.json("status")["health"]
    alerts = {problem["alert"] for problem in health["problems"]}
    verdict = health["pipelines"][pipeline]["words"]

    is_serious = any(problem["severity"] != "info" for problem in health["problems"])
    text = rig.opsd("status", "--check", status=int(is_serious)).out
    assert set(re.findall(r"\((Opsd\w+)\)", text)) == alerts
    assert f"\n{pipeline}: {verdict.lower()}\n" in text

    with Instance.open(load_config(rig.path)) as site:
        html = page.render(site)
        exposition = metrics.render(site).decode()
    assert set(re.findall(r'data-alert="(\w+)"', html)) == alerts
    assert re.search(rf"<h2>{pipeline} <span [^>]*>(.*?)<", html)[1] == verdict

    assert_firing(exposition, health["problems"], rig.folder / "rules_test.yml")
    return alerts, verdict


def assert_firing(exposition, problems, path):
    """Prometheus' rules see this scrape for four hours, and must fire these alerts and no others."""
    scraped = [line.rpartition(" ") for line in exposition.splitlines() if line.startswith("opsd_problem")]
    series = [{"series": name, "values": f"{value}x48"} for name, _, value in scraped]
    expected = []
    for problem in problems:
        labels = {"alertname": problem["alert"], "severity": problem["severity"], **problem["labels"]}
        pairs = ",".join(f'{name}="{value}"' for name, value in labels.items())
        expected.append({"labels": f'ALERTS{{alertstate="firing",{pairs}}}', "value": 1})
    case = {
        "interval": "5m",
        "input_series": [*series, {"series": 'up{job="opsd"}', "values": "1x48"}],
        "promql_expr_test": [{"expr": "ALERTS", "eval_time": "4h", "exp_samples": expected}],
    }
    rules = {"rule_files": [str(DEPLOY / "alerts.yml")], "evaluation_interval": "5m", "tests": [case]}
    path.write_text(yaml.safe_dump(rules))
    promtool("test", "rules", path)


def failure(verdict, *alerts):
    def register(inject):
        FAILURES[inject.__name__] = inject, verdict, {f"Opsd{name}" for name in alerts}
        return inject

    return register


def later(rig, delay, status=0):
    rig.now += delay
    rig.run(status)


def learnt(rig, **status):
    record = TrainingStatus(pipeline="tropopause", **status)
    write_statuses(rig.folder / "state", {Series("tropopause"): record})


def next_hour_has(rig, monkeypatch, **attributes):
    real = infer.infer
    monkeypatch.setattr(infer, "infer", lambda *arguments: real(*arguments).assign_attrs(attributes))
    rig.deliver(NOON + HOUR)
    later(rig, HOUR)


@failure("On time")
def nothing_but_a_wait_for_the_next_hour(rig, monkeypatch):
    later(rig, 87 * MINUTE)


@failure("Late", "ProductStale", "SourceSilent")
def the_feed_stops(rig, monkeypatch):
    later(rig, 91 * MINUTE)
    assert "the product of 2025-01-15T13:00:00Z is late" in rig.opsd("status").out


@failure("Late", "ProductStale")
def the_newest_product_is_withdrawn(rig, monkeypatch):
    rig.opsd("withdraw", "tropopause", "--from", NOON, "--to", NOON + HOUR, "--reason", "striped")
    later(rig, MINUTE)


@failure("Late", "ProductStale")
def the_clock_was_ahead_and_the_feed_stops(rig, monkeypatch):
    rig.deliver(NOON + 5 * DAY)
    later(rig, 5 * DAY)
    later(rig, 2 * HOUR - 5 * DAY)


@failure("Not polling", "NotPolling")
def polling_stops(rig, monkeypatch):
    rig.now += 10 * MINUTE


@failure("Cannot publish", "StoreDown", "ObjectsUnsent")
def the_store_goes(rig, monkeypatch):
    shutil.rmtree(rig.folder / "store")
    (rig.folder / "store").touch()
    rig.deliver(NOON - HOUR)
    for delay in (MINUTE, MINUTE, 11 * MINUTE):
        later(rig, delay, status=1)


@failure("Cannot publish", "StoreDown")
def the_store_hangs(rig, monkeypatch):
    released = threading.Event()

    def hang(store, key):
        released.wait()
        raise StoreError("the test is over")

    monkeypatch.setattr(FolderStore, "get", hang)
    monkeypatch.setattr(deadlines, "CALL_SECONDS", 0.1)
    rig.deliver(NOON - HOUR)
    rig.run(status=1)
    assert "owner.json" in rig.opsd("status").out
    released.set()


@failure("Source down", "SourceDown")
def the_source_vanishes(rig, monkeypatch):
    shutil.rmtree(rig.inbox)
    later(rig, MINUTE, status=None)


@failure("Source silent", "SourceSilent")
def one_of_three_sources_is_silent_and_another_stands_by(rig, monkeypatch):
    for name in ("other", "spare"):
        (rig.folder / name).mkdir()
    rig.configure('[tropopause]\nsources = ["in", "other", { url = "spare", standby = true }]').run()
    assert [problem["labels"]["source"] for problem in rig.json("status")["health"]["problems"]] == ["1"]


@failure("Paused", "Paused")
def it_is_paused_while_files_come(rig, monkeypatch):
    rig.opsd("pause", "tropopause", "--reason", "calibration")
    rig.deliver(NOON + HOUR)
    later(rig, 2 * HOUR)


@failure("No model", "ModelMissing")
def the_only_model_is_rolled_back(rig, monkeypatch):
    Registry(rig.folder / "state/models").rollback("tropopause", None, "a test")
    rig.configure(bundled_models=False).deliver(NOON + HOUR)
    later(rig, 2 * HOUR)


def train_on_another_surface(rig):
    """For December, from which it reaches January and no further."""
    registry = Registry(rig.folder / "state/models")
    model = add_candidate(registry, surface="TROPPV", months=(12,), simulated=True)
    registry.activate(model.id, "a test", override=True)


@failure("No model next month", "ModelMissingNextMonth")
def the_sites_own_surface_ends_with_the_month(rig, monkeypatch):
    train_on_another_surface(rig)
    assert "no active model serves February" in rig.opsd("status").out
    assert rig.metric("opsd_model_missing_next_month") == 1


@failure("On time")
def the_season_ends_with_it(rig, monkeypatch):
    train_on_another_surface(rig)
    rig.configure(f"{TROPOPAUSE}months = [12, 1]")


@failure("On time")
def the_operator_then_chooses_the_bundled_model(rig, monkeypatch):
    train_on_another_surface(rig)
    rig.opsd("models", "activate", rig.latest()["model"], "--override")


@failure("On time", "WebhookFailing")
def the_webhook_is_down(rig, monkeypatch):
    rig.configure(webhook=f"http://127.0.0.1:{free_port()}/").deliver(NOON - HOUR)
    rig.run(status=None)


@failure("On time", "NoticesSetAside")
def the_webhook_refuses_a_notice(rig, monkeypatch):
    with web_server(lambda path, body: (400, b"no")) as url:
        rig.configure(webhook=url).deliver(NOON - HOUR)
        rig.run(status=None)
    assert rig.metric("opsd_set_aside_notifications") == 1


@failure("Files refused", "InputsRefused")
def three_files_are_foreign(rig, monkeypatch):
    for copy in "abc":
        rig.deliver(NOON - HOUR, rename=lambda name, copy=copy: copy + name)[0].write_bytes(b"no granule")
    rig.run()


@failure("Runs failing", "RunsFailing")
def a_product_fails_validation(rig, monkeypatch):
    def refuse(product):
        raise BadProductError("the tropopause is underground")

    monkeypatch.setattr(infer, "validate", refuse)
    rig.deliver(NOON - HOUR)
    rig.run(status=1)


@failure("Runs failing", "RunsFailing", "WorkersDying")
def workers_die(rig, monkeypatch):
    monkeypatch.setattr(ThreadWorker, "run", lambda *_: Outcome(Result.CRASHED, "it died", worker_lost=True))
    rig.deliver(NOON - HOUR)
    rig.run(status=1)


@failure("Backlog", "Backlog")
def runs_are_put_off_for_half_an_hour(rig, monkeypatch):
    monkeypatch.setattr(ThreadWorker, "run", lambda *_: Outcome(Result.POSTPONED, "a scene cannot be read"))
    rig.deliver(NOON - HOUR)
    for delay in (MINUTE, MINUTE, 30 * MINUTE):
        later(rig, delay, status=1)
    rig.now += MINUTE


@failure("On time", "DiskLow")
def the_disk_runs_low(rig, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=2e9))


@failure("Cannot record", "DiskLow", "StateUnwritable")
def the_disk_is_full(rig, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))


@failure("On time", "ConfigurationRefused")
def a_reload_is_refused(rig, monkeypatch):
    with Instance.open(load_config(rig.path), writing=True) as site:
        facts.RELOAD_ERROR.set(site.ledger, "a change of workers needs a restart")


@failure("Low coverage", "CoverageDropped")
def the_sector_shrinks(rig, monkeypatch):
    rig.deliver(NOON - HOUR)
    rig.run()
    next_hour_has(rig, monkeypatch, coverage=0.3)


@failure("Input drifts", "InputDrift")
def the_input_drifts(rig, monkeypatch):
    next_hour_has(rig, monkeypatch, drift_share=0.6)


@failure("Skill lost", "SkillLost")
def the_baseline_does_better(rig, monkeypatch):
    skill = {"tropopause_pressure": Skill(rmse=30, mae=20, bias=0, baseline_rmse=25, count=9000)}
    learnt(rig, skill=skill, skill_samples=23)
    assert rig.json("status")["health"]["ok"]
    learnt(rig, skill=skill, skill_samples=24)


@failure("Forecast alone", "ForecastAlone", "ProductDegraded")
def a_feed_sends_one_channel_and_the_forecast_stands_in(rig, monkeypatch):
    rig.configure(f'{TROPOPAUSE}forecasts = ["nwp"]', catch_up_hours=2)
    (rig.folder / "nwp").mkdir()
    run = NOON - 6 * HOUR
    steps = [message("pres", 2000, run, step, 20_000.0, (42, 24), (68, 106)) for step in (6, 7, 8)]
    (rig.folder / "nwp/run.grb").write_bytes(b"".join(steps))
    later(rig, HOUR + 15 * MINUTE)
    assert "OpsdForecastAlone" not in told(rig)[0]
    (rig.inbox / "gk2a_ami_le1b_ir105_fd020ge_202501151400.nc").touch()
    later(rig, HOUR)


@failure("Training trouble", "TrainingTrouble")
def training_fails(rig, monkeypatch):
    learnt(rig, state="failed", summary="training failed")


@failure("On time, candidate waiting", "CandidateWaiting")
def a_candidate_waits(rig, monkeypatch):
    add_candidate(Registry(rig.folder / "state/models"))


def references_pause(rig, lag, pause):
    rig.configure(WITH_REFERENCES)
    learnt(rig, newest_reference=NOON - lag)
    rig.run()
    rig.deliver(NOON + pause)
    later(rig, pause)


@failure("References stopped", "ReferencesStopped")
def prompt_references_pause_for_four_days(rig, monkeypatch):
    references_pause(rig, 6 * HOUR, 4 * DAY)


@failure("On time")
def references_that_lag_by_weeks_pause_for_four_days(rig, monkeypatch):
    references_pause(rig, 21 * DAY, 4 * DAY)


@pytest.mark.parametrize("name", FAILURES)
def test_all_agree_on_a_failure(rig, monkeypatch, name):
    inject, verdict, alerts = FAILURES[name]
    rig.deliver()
    rig.run()
    assert rig.json("status")["health"]["problems"] == []
    inject(rig, monkeypatch)
    assert told(rig) == (alerts, verdict)


def test_no_rule_lacks_a_failure():
    below = {"StationSilent", "StationGaps", "PublishingWithoutModel", "ProductDegraded", "ImageSuspect"}
    injected = {alert for _, _, alerts in FAILURES.values() for alert in alerts}
    assert injected | {f"Opsd{name}" for name in below} == {rule.alert for rule in Rule}


def test_a_new_seasons_first_product_gets_its_time(rig):
    rig.configure(f"{TROPOPAUSE}months = [2]")
    rig.now = NOON.replace(month=2, day=1, hour=0, minute=44)
    rig.run()
    assert told(rig) == (set(), "Out of season")
    later(rig, 2 * MINUTE)
    assert told(rig) == ({"OpsdProductStale"}, "Late")


def test_a_new_site_with_the_bundled_model_is_green_and_unverified(rig):
    rig.deliver()
    rig.run()
    assert told(rig) == (set(), "On time")
    assert "\n  unverified " in rig.opsd("status").out
    with Instance.open(load_config(rig.path)) as site:
        html = page.render(site)
    assert 'class="verdict good">On time<' in html
    assert ">unverified<" in html


def test_what_every_new_site_lacks_is_information_only(rig):
    rig.configure(PROFILES).deliver(pipeline="profiles", only="tqprof")
    later(rig, 30 * MINUTE)
    alerts = {"OpsdPublishingWithoutModel", "OpsdProductDegraded"}
    assert told(rig, "profiles") == (alerts, "On time, without a model")
    rig.opsd("status", "--check")


def test_a_frozen_channel_is_a_problem_though_its_product_is_on_time(rig):
    rig.configure(PROFILES)
    (old,) = (path for path in rig.deliver(NOON - HOUR, "profiles") if "wv069" in path.name)
    (new,) = (path for path in rig.deliver(NOON, "profiles") if "wv069" in path.name)
    with h5py.File(old) as source, h5py.File(new, "r+") as file:
        file["image_pixel_values"][:] = source["image_pixel_values"][:]
    rig.run()
    assert told(rig, "profiles") == ({"OpsdImageSuspect", "OpsdPublishingWithoutModel"}, "Suspect image")


def log(rig, *spans, settings=""):
    """Each span is a first and a last age in hours, and the text of its rows if they hold no weather."""
    lines = ["TIMESTAMP,Ta,RH"]
    for first, last, *text in spans:
        for age in range(first, last - 1, -1):
            swing = abs(age % 24 - 12) + age % 5 / 10
            values = text[0] if text else f"{4 + swing / 2:.2f},{80 - swing:.2f}"
            lines.append(f"{NOON - age * HOUR:%Y-%m-%d %H:%M},{values}")
    (rig.inbox / "mast.csv").write_text("\n".join(lines) + "\n")
    rig.configure(MAST + settings, bundled_models=False)


def station_told(rig):
    alerts, verdict = told(rig, "stations")
    return alerts - {"OpsdPublishingWithoutModel"}, verdict.removesuffix(", without a model")


def strip(rig):
    with Instance.open(load_config(rig.path)) as site:
        return re.findall(r'class="cell (\w+)" href', page.render(site))


def hours_old(rig, metric):
    return (NOON.timestamp() - rig.metric(f"opsd_{metric}_timestamp_seconds")) / 3600


@pytest.mark.parametrize("dead", ["NAN,NAN", "-9999,-9999", "150,400"], ids=["nan", "code", "impossible"])
@pytest.mark.parametrize("age", [121, 400], ids=["this month", "last month"])
def test_dead_sensors_are_silent_though_rows_come(rig, dead, age):
    log(rig, (age + 72, age), (age - 1, 0, dead))
    rig.run()
    assert station_told(rig) == ({"OpsdStationSilent"}, "Station silent")
    assert hours_old(rig, "station_last_observation") == hours_old(rig, "newest_product") == age


def test_a_station_that_reports_daily_is_given_its_time(rig):
    log(rig, (72, 20), settings="silent_hours = 26")
    rig.run()
    assert station_told(rig) == (set(), "On time")


def test_rows_after_44_empty_hours_are_shown_as_that(rig):
    log(rig, (96, 46), (1, 1))
    rig.run()
    # A row that is a day from any other may be mis-stamped, and is not used until it has company.
    assert station_told(rig) == ({"OpsdStationSilent"}, "Station silent")
    log(rig, (96, 46), (1, 0))
    rig.run()
    assert station_told(rig) == ({"OpsdStationGaps"}, "Gaps")
    assert strip(rig) == ["degraded"] + ["missing"] * 44 + ["degraded", "degraded", "waiting"]


def test_a_withdrawn_open_month_is_late_and_its_station_is_not_silent(rig):
    log(rig, (400, 0))
    rig.run()
    assert station_told(rig) == (set(), "On time")
    rig.opsd("withdraw", "stations", "--from", "2025-01-01", "--to", "2025-02-01", "--reason", "wrong mast")
    rig.run()
    assert station_told(rig) == ({"OpsdProductStale"}, "Late")
    assert set(strip(rig)) == {"withdrawn", "waiting"}


def test_withdrawn_hours_are_shown_as_that(rig):
    log(rig, (60, 0))
    rig.run()
    rig.opsd(
        "withdraw", "stations", "--from", NOON - 5 * HOUR, "--to", NOON, "--reason", "a bird on the mast"
    )
    rig.run()
    assert station_told(rig) == ({"OpsdProductStale"}, "Late")
    assert strip(rig)[-7:] == ["degraded", *["withdrawn"] * 5, "waiting"]
    assert "a bird on the mast" in rig.opsd("status").out


def test_values_that_wait_for_the_store_are_not_counted_as_published(rig):
    log(rig, (30, 6))
    rig.run()
    shutil.rmtree(rig.folder / "store")
    (rig.folder / "store").touch()
    log(rig, (30, 0))
    rig.run(status=1)
    assert station_told(rig) == ({"OpsdStoreDown", "OpsdProductStale"}, "Cannot publish")
    assert (hours_old(rig, "station_last_observation"), hours_old(rig, "newest_product")) == (0, 6)


@pytest.mark.parametrize("folder", ["plain", "site.v2", "link"])
def test_a_vanished_folder_is_down_whatever_its_name(rig, folder):
    log(rig, (30, 0))
    target = rig.inbox.rename(rig.folder / folder.replace("link", "target.d"))
    if folder == "link":
        (rig.folder / folder).symlink_to(target)
    rig.configure(MAST.replace("in/*mast*", folder), bundled_models=False).run()
    shutil.rmtree(target)
    rig.run(status=None)
    assert station_told(rig) == ({"OpsdSourceDown"}, "Source down")
    assert rig.metric("opsd_source_up") == 0


def test_refused_files_are_all_counted_and_go_when_they_go(rig):
    log(rig, (30, 0))
    paths = [rig.inbox / f"mast{number}.txt" for number in range(7)]
    for path in paths:
        path.write_text("Dear colleague,\nthe mast was mended today.\n")
    rig.run()
    text = rig.opsd("status").out
    assert len(re.findall(r"refused +mast, ", text)) == 5
    assert "7 are refused" in text
    assert station_told(rig) == ({"OpsdInputsRefused"}, "Files refused")
    for path in paths:
        path.unlink()
    rig.run()
    assert ".txt" not in rig.opsd("status").out
    assert station_told(rig) == (set(), "On time")


def test_explain_names_a_truncated_granule_of_a_closed_hour(rig):
    closed = NOON - HOUR
    (path,) = rig.deliver(closed)
    path.write_bytes(path.read_bytes()[:9999])
    later(rig, 24 * HOUR)
    assert [(file["file"], file["state"]) for file in rig.explain(closed)["inputs"]] == [
        (str(path), "unread")
    ]
    rig.reprocess(start=closed, end=NOON, status=None)
    rig.run()
    assert [(file["file"], file["state"]) for file in rig.explain(closed)["inputs"]] == [
        (str(path), "refused")
    ]
    assert path.name in rig.explain(closed)["reason"]
