"""What `status`, the metrics and the status page report. It only reads, and its records are the JSON's."""

import shutil
from dataclasses import dataclass
from datetime import datetime
from statistics import geometric_mean
from typing import Any, Self

from opsd import __version__
from opsd.contract.pipeline import Pipeline
from opsd.daemon.instance import Instance
from opsd.ledger import facts, inputs, outbox, requests, slots
from opsd.ledger.facts import Pause
from opsd.ledger.lock import daemon_is_running
from opsd.ledger.outbox import Lane
from opsd.ledger.requests import Request
from opsd.ledger.slots import State
from opsd.monitoring.learning import LearningStatus, read_learning
from opsd.monitoring.slots import SlotStatus
from opsd.registry.bundle import Bundle

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class DaemonStatus:
    running: bool
    last_poll: datetime | None
    reload_error: str | None
    free_bytes: int | None


@dataclass(frozen=True)
class WebhookStatus:
    unsent: int
    error: str | None


@dataclass(frozen=True)
class StoreStatus:
    url: str
    unsent: int
    error: str | None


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


@dataclass(frozen=True)
class StationStatus:
    last_observation: datetime | None
    newest: SlotStatus | None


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
    newest: SlotStatus | None
    # How many are in each state, over all history.
    slots: dict[str, int]
    backlog: int
    models: list[ModelStatus]
    sources: list[SourceStatus]
    stations: dict[str, StationStatus]
    problems: list[SlotStatus]
    # The newest of the files that have a note, and how many there are in all.
    files: list[FileStatus]
    file_count: int
    learning: list[LearningStatus]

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


def read_status(instance: Instance) -> Status:
    ledger = instance.ledger
    config = instance.config
    learning = read_learning(config.state_dir)
    return Status(
        version=__version__,
        time=instance.clock.now(),
        daemon=DaemonStatus(
            running=daemon_is_running(config.state_dir),
            last_poll=facts.POLLED.get(ledger),
            reload_error=facts.RELOAD_ERROR.get(ledger),
            free_bytes=shutil.disk_usage(config.state_dir).free if config.state_dir.exists() else None,
        ),
        store=StoreStatus(config.store_location.url, outbox.length(ledger), facts.STORE_ERROR.get(ledger)),
        webhook=WebhookStatus(outbox.length(ledger, Lane.WEBHOOK), facts.WEBHOOK_ERROR.get(ledger)),
        pipelines={pipeline.name: _pipeline(instance, pipeline, learning) for pipeline in config.pipelines()},
        requests=list(map(RequestStatus.of, requests.running(ledger))),
    )


def _pipeline(instance: Instance, pipeline: Pipeline[Any], learning: list[LearningStatus]) -> PipelineStatus:
    ledger = instance.ledger
    name = pipeline.name
    products = {}
    for series in instance.config.series_of(name):
        slot = slots.newest_product(ledger, series)
        products[series] = SlotStatus.of(slot) if slot else None
    problems = [
        *slots.newest_in(ledger, name, State.FAILED, _PROBLEMS_SHOWN),
        *slots.newest_in(ledger, name, State.NO_MODEL, 1),
    ]
    files = inputs.noted(ledger, name, instance.open_since())
    return PipelineStatus(
        paused=facts.PAUSED.get(ledger, name),
        newest=max(filter(None, products.values()), key=lambda one: (one.slot, one.published), default=None),
        slots=slots.tallies(ledger, name),
        backlog=slots.backlog(ledger, name, instance.clock.now()),
        models=[_model(instance, bundle) for bundle in instance.registry.active(name)],
        sources=[
            SourceStatus(
                series.station,
                position,
                location.label,
                facts.SOURCE_ERROR.get(ledger, series.name, position),
                facts.LAST_INPUT.get(ledger, series.name, position),
            )
            for series in products
            for position, location in enumerate(instance.config.settings(*series).feeds)
        ],
        stations={
            series.station: StationStatus(facts.OBSERVED.get(ledger, series.name), newest)
            for series, newest in products.items()
            if pipeline.has_stations
        },
        problems=list(map(SlotStatus.of, problems)),
        files=[
            FileStatus(series.station, item.entry.url, item.seen, item.state, item.note)
            for series, item in files[:_PROBLEMS_SHOWN]
        ],
        file_count=len(files),
        learning=[row for row in learning if row.pipeline == name],
    )


def _model(instance: Instance, bundle: Bundle) -> ModelStatus:
    manifest = bundle.manifest
    scored = [one for one in manifest.scores.values() if one.get("rmse") and one.get("baseline_rmse")]
    ratios = [one["rmse"] / one["baseline_rmse"] for one in scored]
    origin = "simulated held-out" if manifest.validity.simulated else "held-out"
    skill = f"RMSE on {origin} data is {geometric_mean(ratios):.2f} of the baseline's." if ratios else ""
    return ModelStatus(
        bundle.id, manifest.validity.describe(), skill, instance.registry.overridden(bundle.id)
    )
