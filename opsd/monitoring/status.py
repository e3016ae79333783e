"""The measurements that `status`, the metrics and the page report, and health.py judges.

It only reads, and its records are the JSON's.
"""

import shutil
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import geometric_mean, median
from typing import Any, Self

from opsd import __version__
from opsd.contract.intake import FORECAST, Granules
from opsd.contract.pipeline import Pipeline
from opsd.daemon.instance import Instance
from opsd.errors import Refusal
from opsd.ledger import facts, history, inputs, outbox, requests, scenes, slots
from opsd.ledger.facts import Pause
from opsd.ledger.inputs import InputState
from opsd.ledger.lock import daemon_is_running
from opsd.ledger.outbox import Lane
from opsd.ledger.requests import Request
from opsd.ledger.slots import Slot, State
from opsd.monitoring import progress
from opsd.monitoring.learning import LearningStatus, read_learning
from opsd.monitoring.slots import SlotStatus
from opsd.monitoring.stations import StationStatus, read_station
from opsd.registry.bundle import Bundle
from opsd.series import Series
from opsd.settings.base import HourlySettings, PipelineSettings, TableSettings
from opsd.times import HOUR, floor_hour
from opsd.training.outlook import outlook

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class DaemonStatus:
    running: bool
    last_poll: datetime | None
    reload_error: str | None
    free_bytes: int | None
    poll_seconds: float
    # Only the daemon itself knows this, since it cannot write it down.
    disk_error: str | None
    # When the last few workers died or hung.
    workers_lost: list[datetime]


@dataclass(frozen=True)
class WebhookStatus:
    unsent: int
    error: str | None
    # Notices that it has refused.
    set_aside: int


@dataclass(frozen=True)
class StoreStatus:
    url: str
    unsent: int
    error: str | None
    # The oldest of the unsent objects, and since when it has been that.
    oldest_key: str | None
    oldest_since: datetime | None


@dataclass(frozen=True)
class ModelStatus:
    id: str
    valid_for: str
    skill: str
    overridden: bool


@dataclass(frozen=True)
class SourceStatus:
    station: str
    position: int
    url: str
    error: str | None
    last_input: datetime | None
    standby: bool
    is_forecast: bool


@dataclass(frozen=True)
class Schedule:
    # How long after its hour a product is due.
    deadline_seconds: float
    months: tuple[int, ...]

    def in_season(self, time: datetime) -> bool:
        return time.month in self.months


@dataclass(frozen=True)
class FileStatus:
    station: str
    file: str
    seen: datetime
    state: str
    note: str


@dataclass(frozen=True)
class PipelineStatus:
    paused: Pause | None
    # None where slots have no deadline.
    schedule: Schedule | None
    newest: SlotStatus | None
    # The median of the week up to the newest product.
    usual_coverage: float | None
    # The required kinds of granule that the forecast has stood in for in the last hours.
    stood_in_for: list[str]
    # How many are in each state, over all history.
    slots: dict[str, int]
    backlog: int
    # Since when it has not fallen.
    backlog_since: datetime | None
    # Within the last hour.
    failed_runs: int
    needs_model: bool
    models: list[ModelStatus]
    # The start of next month, if scenes like the newest will then lack the model that they need.
    unserved_month: datetime | None
    sources: list[SourceStatus]
    stations: dict[str, StationStatus]
    problems: list[SlotStatus]
    # The newest of the files that have a note, and how many there are in all.
    files: list[FileStatus]
    file_count: int
    refused_count: int
    # By reason, when the last few files were refused.
    refusals: dict[str, list[datetime]]
    learning: list[LearningStatus]

    def in_season(self, time: datetime) -> bool:
        return self.schedule is None or self.schedule.in_season(time)

    @property
    def lacks_model(self) -> bool:
        """Whether the newest scene had no valid model."""
        waiting = [slot.slot for slot in self.problems if slot.state == State.NO_MODEL]
        if self.newest is None:
            return bool(waiting)
        return not self.newest.model or any(slot >= self.newest.slot for slot in waiting)


@dataclass(frozen=True)
class RequestStatus:
    id: int
    # JSON drops the underscore.
    from_: datetime
    to: datetime
    pipeline: str
    station: str | None
    only: str | None
    model: str | None
    from_raw: bool
    from_scene: bool
    scenes_only: bool
    dask: str | None
    reason: str
    state: str
    note: str
    who: str
    created: datetime
    done: int
    total: int
    results: dict[str, int]

    @property
    def falls_short(self) -> bool:
        return any(self.results.get(result) for result in requests.PROBLEMS)

    @classmethod
    def of(cls, request: Request) -> Self:
        known: dict[str, Any] = dict(request.command) | vars(request)
        known.update(from_=request.command.start, to=request.command.end, done=request.done)
        return cls(**{name: known[name] for name in cls.__annotations__})


@dataclass(frozen=True)
class Status:
    version: str
    time: datetime
    daemon: DaemonStatus
    store: StoreStatus
    webhook: WebhookStatus
    pipelines: dict[str, PipelineStatus]
    requests: list[RequestStatus]


def read_status(instance: Instance, disk_error: str | None = None) -> Status:
    ledger = instance.ledger
    config = instance.config
    learning = read_learning(instance)
    oldest = outbox.oldest(ledger)
    return Status(
        version=__version__,
        time=instance.clock.now(),
        daemon=DaemonStatus(
            running=daemon_is_running(config.state_dir),
            last_poll=facts.POLLED.get(ledger),
            reload_error=facts.RELOAD_ERROR.get(ledger),
            free_bytes=shutil.disk_usage(config.state_dir).free if config.state_dir.exists() else None,
            poll_seconds=config.poll_seconds,
            disk_error=disk_error,
            workers_lost=progress.mishaps(instance, "worker"),
        ),
        store=StoreStatus(
            url=config.store_location.url,
            unsent=outbox.length(ledger),
            error=facts.STORE_ERROR.get(ledger),
            oldest_key=oldest.key if oldest else None,
            oldest_since=progress.unsent_since(instance, oldest) if oldest else None,
        ),
        webhook=WebhookStatus(
            outbox.length(ledger, Lane.WEBHOOK),
            facts.WEBHOOK_ERROR.get(ledger),
            outbox.length(ledger, Lane.ASIDE),
        ),
        pipelines={pipeline.name: _pipeline(instance, pipeline, learning) for pipeline in config.pipelines()},
        requests=list(map(RequestStatus.of, requests.running(ledger))),
    )


def _pipeline(instance: Instance, pipeline: Pipeline[Any], learning: list[LearningStatus]) -> PipelineStatus:
    ledger = instance.ledger
    name = pipeline.name
    now = instance.clock.now()
    configured = {series: one for series, one in instance.config.series().items() if series.pipeline == name}
    control = instance.control(name)
    # One of the future, as after the clock was ahead, must not pass for fresh.
    products = {series: slots.newest_product(ledger, series, now) for series in configured}
    newest = max(filter(None, products.values()), key=lambda one: (one.id.slot, one.published), default=None)
    schedule = _schedule(instance.config.settings(*next(iter(products))), now)
    backlog = slots.backlog(ledger, name, now)
    refusals = {str(reason): progress.mishaps(instance, "refusal", name, reason) for reason in Refusal}
    problems = [
        *slots.newest_in(ledger, name, State.FAILED, _PROBLEMS_SHOWN),
        *slots.newest_in(ledger, name, State.NO_MODEL, 1),
    ]
    files = inputs.noted(ledger, name, instance.open_since())
    return PipelineStatus(
        paused=control.paused,
        schedule=schedule,
        newest=SlotStatus.of(newest) if newest else None,
        usual_coverage=_usual_coverage(instance, newest) if newest and schedule else None,
        stood_in_for=_stood_in_for(instance, pipeline, newest) if newest else [],
        slots=slots.tallies(ledger, name),
        backlog=backlog,
        backlog_since=progress.backlog_since(instance, name, backlog) if backlog else None,
        failed_runs=history.failed_runs(ledger, name, now - HOUR, now),
        needs_model=pipeline.needs_model,
        models=[read_model(instance, bundle) for bundle in instance.registry.active(name)],
        unserved_month=_unserved_month(instance, Series(name)) if schedule and pipeline.needs_model else None,
        sources=_sources(instance, configured),
        stations={
            series.station: read_station(instance, series, slot, settings.silent_hours, control)
            for series, slot in products.items()
            if isinstance(settings := configured[series], TableSettings)
        },
        problems=list(map(SlotStatus.of, problems)),
        files=[
            FileStatus(series.station, item.entry.url, item.seen, item.state, item.note)
            for series, item in files[:_PROBLEMS_SHOWN]
        ],
        file_count=len(files),
        refused_count=sum(item.state is InputState.REFUSED for _, item in files),
        refusals={reason: times for reason, times in refusals.items() if times},
        learning=[row for row in learning if row.pipeline == name],
    )


def _stood_in_for(instance: Instance, pipeline: Pipeline[Any], newest: Slot) -> list[str]:
    """What both of the two newest scenes lack. One lost scan is no failed feed."""
    if not isinstance(pipeline.intake, Granules):
        return []
    settings = instance.config.settings(*newest.id.series)
    recent = scenes.between(instance.ledger, newest.id.series, instance.open_since(), newest.id.slot + HOUR)
    lacks, is_expected = [], False
    for kinds in (scene.kinds.split(",") for scene in recent.values()):
        chosen = pipeline.intake.choose(kinds, settings)
        lacks.append(chosen.absent(kinds, needs_all=False))
        # Where the forecast is only a spare, a site may never have had what it stands in for.
        is_expected |= FORECAST not in chosen.spare or not lacks[-1]
    return lacks[-1] if settings.sources and is_expected and len(lacks) > 1 and lacks[-2] else []


def _schedule(settings: PipelineSettings, now: datetime) -> Schedule | None:
    if not isinstance(settings, HourlySettings):
        return None
    hour = floor_hour(now)
    return Schedule((settings.deadline(hour) - hour).total_seconds(), settings.months)


def _usual_coverage(instance: Instance, newest: Slot) -> float | None:
    week = slots.between(instance.ledger, newest.id.series, newest.id.slot - timedelta(weeks=1)).values()
    shares = [slot.product.coverage for slot in week if slot.product and slot.product.coverage is not None]
    return median(shares) if shares else None


def _unserved_month(instance: Instance, series: Series) -> datetime | None:
    now = instance.clock.now()
    for prospect in outlook(instance.ledger, series, instance.models(series), now):
        is_wanted = prospect.month > now and instance.config.settings(*series).in_season(prospect.month)
        if is_wanted and prospect.model is None:
            return prospect.month
    return None


def _sources(instance: Instance, configured: dict[Series, PipelineSettings]) -> list[SourceStatus]:
    errors = facts.SOURCE_ERROR.all(instance.ledger)
    last_inputs = facts.LAST_INPUT.all(instance.ledger)
    return [
        SourceStatus(
            station=series.station,
            position=position,
            url=location.label,
            error=errors.get(f"{series.name}/{position}"),
            last_input=last_inputs.get(f"{series.name}/{position}"),
            standby=location.standby,
            is_forecast=position >= len(settings.sources),
        )
        for series, settings in configured.items()
        for position, location in enumerate(settings.feeds)
    ]


def read_model(instance: Instance, bundle: Bundle) -> ModelStatus:
    manifest = bundle.manifest
    scored = [one for one in manifest.scores.values() if one.get("rmse") and one.get("baseline_rmse")]
    ratios = [one["rmse"] / one["baseline_rmse"] for one in scored]
    origin = "simulated held-out" if manifest.validity.simulated else "held-out"
    skill = f"RMSE on {origin} data is {geometric_mean(ratios):.2f} of the baseline's." if ratios else ""
    if manifest.stand_in:
        skill = f"It learnt from this: {manifest.data}"
    return ModelStatus(
        bundle.id, manifest.validity.describe(), skill, instance.registry.overridden(bundle.id)
    )
