"""The metrics, the alert rules and the dashboard, with Prometheus' own programs."""

import json
import re
import signal
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

import pytest
import yaml

from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.monitoring import metrics
from opsd.monitoring.health import Rule
from opsd.times import HOUR, floor_hour
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, TW3, sample
from tests.monitoring.promtool import DEPLOY, ROOT, promtool
from tests.servers import fetch, free_port, program, serving, wait_until

RULES = [
    rule for group in yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"] for rule in group["rules"]
]
PANELS = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def names_in(text):
    return {re.sub(r"_(bucket|sum|count)$", "", name) for name in re.findall(r"\bopsd_\w+", text)}


def test_the_rules_pass_their_tests():
    promtool("check", "config", DEPLOY / "prometheus.yml")
    promtool("test", "rules", DEPLOY / "alerts_test.yml")


def test_each_rule_of_health_is_one_alert_that_adds_no_condition():
    passed_on = {rule["alert"]: rule["expr"] for rule in RULES if rule["alert"] != "OpsdDown"}
    assert passed_on == {rule.alert: f'opsd_problem{{alertname="{rule.alert}"}}' for rule in Rule}


def test_each_alert_has_a_runbook_entry():
    entries = dict(
        re.findall(r"^### (Opsd\w+)\n(.*?)(?=^##|\Z)", (ROOT / "docs/runbook.md").read_text(), re.M | re.S)
    )
    assert set(entries) == {rule["alert"] for rule in RULES}
    for name, entry in entries.items():
        assert re.search(r"\*\*Symptom.*\*\*Cause.*\*\*Do.*`", entry, re.S), name
        assert not re.search(r"silence (this|the) alert", entry, re.I), name
    for rule in RULES:
        assert rule["annotations"]["runbook_url"] == f"docs/runbook.md#{rule['alert'].lower()}"


def test_prometheus_alerts_when_the_feed_stops(live, tmp_path):
    """The shipped rules on the real clock. Bringing the deadline forward stands in for an hour's wait."""
    prometheus, port = program("prometheus"), free_port()
    last = floor_hour(datetime.now(UTC)) - 2 * HOUR

    def configure(deadline):
        live.configure(
            f"{TROPOPAUSE}deadline_minutes = {deadline / timedelta(minutes=1)}\n", poll_seconds=0.5
        )

    def ask(query):
        status, text = fetch(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': query})}")
        assert status == 200, f"{query}: {text}"
        return [float(row["value"][1]) for row in json.loads(text)["data"]["result"]]

    def firing():
        alerts = json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/alerts")[1])["data"]["alerts"]
        return {alert["labels"]["alertname"]: alert for alert in alerts if alert["state"] == "firing"}

    configure(5 * HOUR)
    live.deliver(last)
    with live.daemon() as daemon:
        wait_until(live.latest)
        settings = yaml.safe_load((DEPLOY / "prometheus.yml").read_text())
        settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings["rule_files"] = [str(DEPLOY / name) for name in settings["rule_files"]]
        settings["scrape_configs"][0]["static_configs"] = [{"targets": [daemon.url.removeprefix("http://")]}]
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        options = [f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/tsdb"]
        with serving([prometheus, *options, f"--web.listen-address=127.0.0.1:{port}"], port, "/-/ready"):
            wait_until(lambda: ask("opsd_newest_product_timestamp_seconds") == [last.timestamp()])
            assert not ask(next(rule["expr"] for rule in RULES if rule["alert"] == "OpsdProductStale"))

            configure(timedelta(minutes=40))
            daemon.send_signal(signal.SIGHUP)
            alert = wait_until(lambda: firing().get("OpsdProductStale"))
            assert alert["labels"]["pipeline"] == "tropopause"
            assert alert["labels"]["severity"] == "critical"
            assert "tropopause: late" in live.opsd("status", "--check", status=1).out
            assert ">Late<" in fetch(daemon.url)[1]

            # Both, since the clock may pass the second one's deadline at any moment.
            live.deliver(last + HOUR)
            live.deliver(last + 2 * HOUR)
            wait_until(lambda: "OpsdProductStale" not in firing())
            wait_until(lambda: ask("opsd_products_total") == [3])
            answers = [ask(query.replace("$instance", ".+")) for query in QUERIES]
            assert 0 < answers[0][0] < 2 * 3600, "the first panel is the newest product's age"


@pytest.fixture
def exposition(rig):
    """All three pipelines, before their first product."""
    rig.configure(TROPOPAUSE + PROFILES + TW3)
    (rig.folder / "state").mkdir()
    with Instance.open(load_config(rig.path), writing=True) as site:
        return metrics.render(site).decode()


def test_promtool_accepts_the_metrics(exposition):
    promtool("check", "metrics", text=exposition)


def test_every_metric_that_is_named_exists_and_is_documented(exposition):
    exported = set(re.findall(r"^# TYPE (opsd_\w+)", exposition, re.M))
    assert names_in(" ".join([*QUERIES, *(rule["expr"] for rule in RULES)])) <= exported
    assert names_in((ROOT / "docs/runbook.md").read_text()) <= exported
    assert names_in((ROOT / "docs/metrics.md").read_text()) == exported


def test_series_exist_before_their_first_event(exposition):
    """An alert cannot fire on a series that is absent, and `increase` misses a counter's first step."""
    assert sample(exposition, "opsd_newest_product_timestamp_seconds", pipeline="profiles") == 0
    assert sample(exposition, "opsd_source_last_input_timestamp_seconds", pipeline="tropopause") == 0
    assert sample(exposition, "opsd_station_last_observation_timestamp_seconds", station="US-Tw3") == 0
    assert sample(exposition, "opsd_runs_total", pipeline="stations", result="failed") == 0
    assert sample(exposition, "opsd_inputs_refused_total", pipeline="profiles", reason="damaged") == 0


def test_values_survive_a_restart(rig):
    rig.deliver()
    rig.deliver(NOON - HOUR)[0].write_bytes(b"not a granule")
    rig.run()
    rig.run()
    assert rig.metric("opsd_newest_product_timestamp_seconds") == NOON.timestamp()
    assert rig.metric("opsd_products_total") == rig.metric("opsd_slots", state="published") == 1
    assert rig.metric("opsd_inputs_refused_total", reason="foreign") == 1
    assert rig.metric("opsd_input_delay_seconds_sum") == (17 + 77) * 60
    assert rig.metric("opsd_stage_duration_seconds_count", stage="infer") == 1
    assert rig.metric("opsd_deadline_seconds") == 1800
    assert rig.metric("opsd_model_missing") == 0


def test_a_missing_model_shows_apart_from_a_silent_source(rig):
    rig.configure(bundled_models=False).deliver()
    rig.run()
    assert rig.metric("opsd_model_missing", required="true") == 1
    assert rig.metric("opsd_source_last_input_timestamp_seconds", url=str(rig.inbox)) == rig.now.timestamp()
