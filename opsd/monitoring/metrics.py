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
from opsd.daemon.worker.messages import Result
from opsd.errors import Refusal
from opsd.ledger import counters, slots
from opsd.ledger.slots import State
from opsd.monitoring.health import assess
from opsd.monitoring.learning import LearningStatus, SkillStatus
from opsd.monitoring.status import PipelineStatus, read_status
from opsd.pipelines import PIPELINES
from opsd.series import Series
from opsd.times import HOUR

_STAGES = ("read", "prepare", "infer", "write")
_RECENT_HOURS = 6
_PER_PIPELINE: dict[str, tuple[str, Callable[[PipelineStatus], Any]]] = {
    "newest_product_timestamp_seconds": (
        "The hour of the newest product or, for stations, its newest accepted value; 0 if there is none.",
        lambda one: _newest_time(one) or 0,
    ),
    "backlog_slots": ("Slots that are due and have not run.", lambda one: one.backlog),
    "paused": ("1 while publishing is held.", lambda one: one.paused is not None),
    "model_missing_next_month": (
        "1 if scenes like the newest will lack a model that they need next month.",
        lambda one: one.unserved_month is not None,
    ),
    "coverage_ratio": (
        "The share of the newest product that has values.",
        lambda one: one.newest and one.newest.coverage,
    ),
    "filled_ratio": (
        "The share of the newest product that is filled, not measured.",
        lambda one: one.newest and one.newest.filled,
    ),
    "drift_ratio": (
        "The share of the newest product with input far from the training data.",
        lambda one: one.newest and one.newest.drift,
    ),
}
_PER_LEARNER: dict[str, tuple[str, Callable[[LearningStatus], Any]]] = {
    "model_candidate_waiting": (
        "1 while a candidate that has passed the gate waits for activation.",
        lambda one: one.candidate is not None,
    ),
    "training_samples": ("Scenes with a reference.", lambda one: one.samples_found),
    "training_samples_needed": ("Samples that the next training needs.", lambda one: one.samples_needed),
    "training_running": ("1 while the daemon trains.", lambda one: one.state == "training"),
    "training_trouble": (
        "1 if training failed or was refused by the gate, or references or products cannot be read.",
        lambda one: one.has_trouble,
    ),
    "reference_newest_timestamp_seconds": (
        "The newest slot that has a reference.",
        lambda one: one.newest_reference,
    ),
    "model_skill_samples": ("Published slots in the rolling skill.", lambda one: one.skill_samples),
    "model_skill_timestamp_seconds": ("The newest slot in the rolling skill.", lambda one: one.skill_until),
}
_PER_VARIABLE: dict[str, tuple[str, Callable[[SkillStatus], Any]]] = {
    "model_skill_ratio": (
        "Rolling RMSE of published products over the baseline's; below 1 is better.",
        lambda one: one.ratio,
    ),
    "model_rmse": ("Rolling RMSE of published products, in the variable's units.", lambda one: one.rmse),
    "model_bias": (
        "Rolling mean of published minus reference, in the variable's units.",
        lambda one: one.bias,
    ),
}


def render(instance: Instance, disk_error: str | None = None) -> bytes:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_Collector(instance, disk_error))
    return generate_latest(registry)


class _Collector(Collector):
    def __init__(self, instance: Instance, disk_error: str | None) -> None:
        self._instance = instance
        self._status = read_status(instance, disk_error)
        self._pipelines = self._status.pipelines

    def collect(self) -> Iterator[Metric]:
        yield self._problems()
        yield from self._daemon()
        yield from self._products()
        yield from self._deadlines()
        yield from self._inputs()
        yield from self._totals()
        yield from self._learning()

    def _problems(self) -> Metric:
        """Its labels differ from one alert to another, and become the alert's own."""
        family = GaugeMetricFamily("opsd_problem", "1 for each problem that the rules of health find.")
        for problem in assess(self._status).problems:
            labels = {"alertname": problem.alert, "severity": str(problem.severity)} | problem.labels
            family.add_sample(family.name, labels, 1)
        return family

    def _daemon(self) -> Iterator[Metric]:
        status = self._status
        yield _gauge("build_info", "The running release.", ["version"], [(status.version, 1)])
        slots_left = sum(request.total - request.done for request in status.requests)
        plain = {
            "last_poll_timestamp_seconds": (
                "When the sources were last polled.",
                status.daemon.last_poll or 0,
            ),
            "poll_interval_seconds": ("The configured time between polls.", status.daemon.poll_seconds),
            "free_disk_bytes": ("Free space for the state folder.", status.daemon.free_bytes),
            "state_writable": ("0 while the state folder cannot be written.", not status.daemon.disk_error),
            "configuration_refused": ("1 if the last reload was refused.", bool(status.daemon.reload_error)),
            "store_up": ("0 while writing to the store fails.", not status.store.error),
            "unsent_objects": ("Objects that wait for the store.", status.store.unsent),
            "unsent_notifications": ("Notifications that wait for the webhook.", status.webhook.unsent),
            "set_aside_notifications": (
                "Notifications that the webhook has refused.",
                status.webhook.set_aside,
            ),
            "request_slots_left": ("Slots that requests have yet to do.", slots_left),
        }
        for name, (meaning, value) in plain.items():
            yield _gauge(name, meaning, [], [(value,)])

    def _products(self) -> Iterator[Metric]:
        pipelines = self._pipelines.items()
        for metric, (meaning, read) in _PER_PIPELINE.items():
            yield _gauge(metric, meaning, ["pipeline"], ((name, read(one)) for name, one in pipelines))
        by_state = ((name, *count) for name, one in pipelines for count in one.slots.items())
        yield _gauge("slots", "Slots by state, over all history.", ["pipeline", "state"], by_state)
        lacking = ((name, str(one.needs_model).lower(), one.lacks_model) for name, one in pipelines)
        meaning = "1 if the newest scene had no valid model. Where one is required, nothing is published."
        yield _gauge("model_missing", meaning, ["pipeline", "required"], lacking)
        models = ((name, m.id, str(m.overridden).lower(), 1) for name, one in pipelines for m in one.models)
        yield _gauge("active_model_info", "The active models.", ["pipeline", "model", "overridden"], models)

    def _deadlines(self) -> Iterator[Metric]:
        """Of the series whose slots have a deadline."""
        now = self._status.time
        seasons, deadlines, recent = [], [], []
        for name, pipeline in self._pipelines.items():
            if pipeline.schedule:
                seasons.append((name, pipeline.in_season(now)))
                deadlines.append((name, pipeline.schedule.deadline_seconds))
                recent += self._recent(Series(name))
        yield _gauge("in_season", "0 outside the configured months.", ["pipeline"], seasons)
        yield _gauge("deadline_seconds", "How long after its hour a product is due.", ["pipeline"], deadlines)
        yield _gauge("recent_slots", "Slots of the last six hours by state.", ["pipeline", "state"], recent)

    def _inputs(self) -> Iterator[Metric]:
        sources = [(name, source) for name, one in self._pipelines.items() for source in one.sources]
        labels = ["pipeline", "station", "source", "url"]
        answering = ((name, s.station, s.position, s.url, not s.error) for name, s in sources)
        yield _gauge("source_up", "0 while a source cannot be listed.", labels, answering)
        arrivals = (
            (name, s.position, s.url, s.last_input or 0)
            for name, s in sources
            if not PIPELINES[name].intake.grows
        )
        meaning = "When a satellite source last offered a new file for an open hour; 0 if never."
        yield _gauge("source_last_input_timestamp_seconds", meaning, ["pipeline", "source", "url"], arrivals)
        stations = (station for one in self._pipelines.values() for station in one.stations.items())
        observed = ((name, station.last_observation or 0) for name, station in stations)
        meaning = "The time of a station's newest accepted value; 0 if there is none."
        yield _gauge("station_last_observation_timestamp_seconds", meaning, ["station"], observed)

    def _learning(self) -> Iterator[Metric]:
        rows = [row for one in self._pipelines.values() for row in one.learning]
        for name, (meaning, read) in _PER_LEARNER.items():
            yield _gauge(
                name, meaning, ["pipeline", "station"], ((r.pipeline, r.station, read(r)) for r in rows)
            )
        for name, (meaning, score) in _PER_VARIABLE.items():
            scores = ((r.pipeline, r.station, key, score(r.skill[key])) for r in rows for key in r.skill)
            yield _gauge(name, meaning, ["pipeline", "station", "variable"], scores)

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

    def _recent(self, series: Series) -> list[tuple[str, str, int]]:
        now = self._status.time
        found = slots.between(self._instance.ledger, series, now - _RECENT_HOURS * HOUR, now).values()
        return [(series.pipeline, state, sum(slot.state is state for slot in found)) for state in State]

    def _counter(
        self, name: str, meaning: str, labels: list[str], known: Iterable[tuple[str, ...]]
    ) -> Metric:
        family = CounterMetricFamily(f"opsd_{name}", meaning, labels=labels)
        values = counters.read(self._instance.ledger, name)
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


def _newest_time(pipeline: PipelineStatus) -> datetime | None:
    if not pipeline.stations:
        return pipeline.newest.slot if pipeline.newest else None
    published = (station.published_until for station in pipeline.stations.values())
    return max(filter(None, published), default=None)
