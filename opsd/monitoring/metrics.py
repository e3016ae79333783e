"""The Prometheus metrics. All are read from the ledger at each scrape, so a restart resets none."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from opsd.daemon.instance import Instance
from opsd.daemon.loop.planner import deadline_of
from opsd.daemon.training import supervisor
from opsd.daemon.worker.messages import Result
from opsd.errors import Refusal
from opsd.ledger import counters
from opsd.ledger.slots import WHERE_RANGE, State
from opsd.monitoring import status as views
from opsd.monitoring.status import View
from opsd.pipelines import Pipeline
from opsd.times import HOUR

_STAGES = ("read", "prepare", "infer", "write")
_RECENT_HOURS = 6


def _of_newest(name: str) -> Callable[[View], Any]:
    return lambda view: view["newest"] and view["newest"][name]


_PER_PIPELINE: dict[str, tuple[str, Callable[[View], Any]]] = {
    "newest_product_timestamp_seconds": (
        "The hour of the newest product or, for stations, of the newest observation; 0 if there is none.",
        lambda view: _newest_time(view) or 0,
    ),
    "backlog_slots": ("Slots that are due and have not run.", lambda view: view["backlog"]),
    "paused": ("1 while publishing is held.", lambda view: view["paused"] is not None),
    "coverage_ratio": ("The share of the newest product that has values.", _of_newest("coverage")),
    "filled_ratio": ("The share of the newest product that is filled, not measured.", _of_newest("filled")),
    "drift_ratio": (
        "The share of the newest product with input far from the training data.",
        _of_newest("drift"),
    ),
}


def render(instance: Instance, state_writable: bool) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(instance, state_writable))
    return generate_latest(registry)


class _Collector(Collector):
    def __init__(self, instance: Instance, state_writable: bool) -> None:
        self._instance, self._state_writable = instance, state_writable
        self._status = views.status(instance)
        self._pipelines: dict[str, View] = self._status["pipelines"]

    def collect(self) -> Iterator[Metric]:
        yield from self._daemon()
        yield from self._products()
        yield from self._inputs()
        yield from self._totals()
        yield from supervisor.collect(self._instance.config.state_dir)

    def _daemon(self) -> Iterator[Metric]:
        status, daemon = self._status, self._status["daemon"]
        yield _gauge("build_info", "The running release.", ["version"], [(status["version"], 1)])
        plain = {
            "last_poll_timestamp_seconds": ("When the sources were last polled.", daemon["last_poll"] or 0),
            "poll_interval_seconds": (
                "The configured time between polls.",
                self._instance.config.poll_seconds,
            ),
            "free_disk_bytes": ("Free space for the state folder.", daemon["free_bytes"]),
            "state_writable": ("0 while the state folder cannot be written.", self._state_writable),
            "configuration_refused": ("1 if the last reload was refused.", bool(daemon["reload_error"])),
            "store_up": ("0 while writing to the store fails.", not status["store"]["error"]),
            "unsent_objects": ("Objects that wait for the store.", status["store"]["unsent"]),
            "unsent_notifications": ("Notifications that wait for the webhook.", status["webhook"]["unsent"]),
            "request_slots_left": (
                "Slots that requests have yet to do.",
                sum(r["total"] - r["done"] for r in status["requests"]),
            ),
        }
        for name, (meaning, value) in plain.items():
            yield _gauge(name, meaning, [], [(value,)])

    def _products(self) -> Iterator[Metric]:
        pipelines, instance, now = self._pipelines.items(), self._instance, self._instance.clock.now()
        for name, (meaning, read) in _PER_PIPELINE.items():
            yield _gauge(
                name, meaning, ["pipeline"], ((pipeline, read(view)) for pipeline, view in pipelines)
            )
        hourly = {name: instance.config.settings(name) for name, view in pipelines if not view["stations"]}
        seasons = ((name, now.month in settings.months) for name, settings in hourly.items())
        yield _gauge("in_season", "0 outside the configured months.", ["pipeline"], seasons)
        deadlines = (
            (name, (deadline_of(now, settings) - now).total_seconds()) for name, settings in hourly.items()
        )
        yield _gauge("deadline_seconds", "How long after its hour a product is due.", ["pipeline"], deadlines)
        by_state = (
            (name, state, count) for name, view in pipelines for state, count in view["slots"].items()
        )
        yield _gauge("slots", "Slots by state, over all history.", ["pipeline", "state"], by_state)
        recent = (row for name in hourly for row in self._recent(name))
        yield _gauge("recent_slots", "Slots of the last six hours by state.", ["pipeline", "state"], recent)
        lacking = (
            (name, str(Pipeline(name).spec.needs_model).lower(), lacks_model(view))
            for name, view in pipelines
        )
        meaning = "1 if the newest scene had no valid model. Where one is required, nothing is published."
        yield _gauge("model_missing", meaning, ["pipeline", "required"], lacking)
        models = (
            (name, m["id"], str(m["overridden"]).lower(), 1)
            for name, view in pipelines
            for m in view["models"]
        )
        yield _gauge("active_model_info", "The active models.", ["pipeline", "model", "overridden"], models)

    def _inputs(self) -> Iterator[Metric]:
        sources = [(name, s) for name, view in self._pipelines.items() for s in view["sources"]]
        labels = ["pipeline", "station", "source", "url"]
        answering = ((name, s["station"], s["position"], s["url"], not s["error"]) for name, s in sources)
        yield _gauge("source_up", "0 while a source cannot be listed.", labels, answering)
        arrivals = (
            (name, s["position"], s["url"], s["last_input"] or 0) for name, s in sources if not s["station"]
        )
        meaning = "When a satellite source last offered a new file for an open hour; 0 if never."
        yield _gauge("source_last_input_timestamp_seconds", meaning, ["pipeline", "source", "url"], arrivals)
        stations = self._pipelines.get("stations", {}).get("stations", {})
        observed = ((name, station["last_observation"] or 0) for name, station in stations.items())
        meaning = "The time of a station's last observation; 0 if there is none."
        yield _gauge("station_last_observation_timestamp_seconds", meaning, ["station"], observed)

    def _totals(self) -> Iterator[Metric]:
        each = [(name,) for name in self._pipelines]
        yield self._counter("products", "Products published, revisions included.", ["pipeline"], each)
        yield self._counter(
            "drifted_products", "Products with input far from the training data.", ["pipeline"], each
        )
        results = [(*name, result) for name in each for result in Result]
        yield self._counter("runs", "Runs by result.", ["pipeline", "result"], results)
        reasons = [(*name, reason) for name in each for reason in Refusal]
        yield self._counter("inputs_refused", "Files refused, by reason.", ["pipeline", "reason"], reasons)
        yield self._counter("store_errors", "Failed attempts to write to the store.", [], [()])
        yield self._counter("webhook_errors", "Failed attempts to call the webhook.", [], [()])
        yield self._counter("worker_restarts", "Workers that died or hung during a run.", [], [()])
        yield self._histogram(
            "input_delay", "From a live hour to the first sight of a file.", ["pipeline"], each
        )
        yield self._histogram(
            "product_delay", "From complete input to the product in the store.", ["pipeline"], each
        )
        stages = [(*name, stage) for name in each for stage in _STAGES]
        yield self._histogram("stage_duration", "Time in each stage of a run.", ["pipeline", "stage"], stages)

    def _recent(self, pipeline: str) -> Iterator[tuple[str, str, int]]:
        now = self._instance.clock.now()
        sql = f"SELECT state, count(*) AS n FROM slots WHERE {WHERE_RANGE} GROUP BY state"
        found = {
            row["state"]: row["n"]
            for row in self._instance.ledger.rows(sql, pipeline, "", now - _RECENT_HOURS * HOUR, now)
        }
        return ((pipeline, state, found.get(state, 0)) for state in State)

    def _counter(
        self, name: str, meaning: str, labels: list[str], known: Iterable[tuple[str, ...]]
    ) -> Metric:
        family, values = (
            CounterMetricFamily(f"opsd_{name}", meaning, labels=labels),
            counters.read(self._instance.ledger, name),
        )
        for key in known:
            family.add_metric(list(map(str, key)), values.get(key, 0))
        return family

    def _histogram(
        self, name: str, meaning: str, labels: list[str], known: Iterable[tuple[str, ...]]
    ) -> Metric:
        family = HistogramMetricFamily(f"opsd_{name}_seconds", meaning, labels=labels)
        values = counters.read(self._instance.ledger, name)
        for key in known:
            counts = accumulate(values.get((*key, str(bound)), 0) for bound in counters.BUCKETS)
            buckets = list(zip(map(floatToGoString, counters.BUCKETS), counts, strict=True))
            family.add_metric(key, buckets, values.get((*key, "sum"), 0))
        return family


def _gauge(name: str, meaning: str, labels: list[str], rows: Iterable[tuple[Any, ...]]) -> Metric:
    family = GaugeMetricFamily(f"opsd_{name}", meaning, labels=labels)
    for *key, value in rows:
        if value is not None:
            family.add_metric(
                list(map(str, key)), value.timestamp() if isinstance(value, datetime) else float(value)
            )
    return family


def _newest_time(view: View) -> datetime | None:
    if not view["stations"]:
        return view["newest"] and view["newest"]["slot"]
    published = (s["last_observation"] for s in view["stations"].values() if s["newest"])
    return max(filter(None, published), default=None)


def lacks_model(view: View) -> bool:
    newest = view["newest"]
    waiting = [slot["slot"] for slot in view["problems"] if slot["state"] == State.NO_MODEL]
    if waiting and (newest is None or waiting[0] >= newest["slot"]):
        return True
    return bool(newest) and not newest["model"]
