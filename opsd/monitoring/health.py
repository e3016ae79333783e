"""The rules of health, which the page, `status`, the metrics and the alerts all report.

They are pure functions of a `Status`. The alerts in deploy/alerts.yml only pass on `opsd_problem`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from enum import Enum, StrEnum

from opsd.monitoring.learning import LearningStatus
from opsd.monitoring.stations import RECENT_HOURS, StationStatus
from opsd.monitoring.status import PipelineStatus, Status
from opsd.times import HOUR, floor_hour, format_time

PRODUCT_GRACE = timedelta(minutes=15)
POLL_GRACE = timedelta(minutes=5)
SOURCE_SILENCE = timedelta(minutes=90)
# Two runs of a model that runs every six hours.
FORECAST_SILENCE = 13 * HOUR
UNSENT_PATIENCE = timedelta(minutes=10)
BACKLOG_PATIENCE = timedelta(minutes=30)
# A mishap counts once it has happened this many times within its span.
REPEATS = 3
WORKER_SPAN = HOUR
REFUSAL_SPAN = 3 * HOUR
LOW_DISK_BYTES = 5e9
FULL_DISK_BYTES = 1e6
DRIFT_LIMIT = 0.2
LEAST_SKILL_SAMPLES = 24
# References lag by hours (GFS), days (ERA5) or weeks (MERRA-2), so they get a multiple of their own lag.
REFERENCE_LAGS = 4
LEAST_REFERENCE_PATIENCE = timedelta(days=3)
MOST_REFERENCE_PATIENCE = timedelta(days=75)


class Severity(StrEnum):
    """Worst first."""

    CRITICAL = "critical"
    WARNING = "warning"
    INFO = "info"
    GOOD = "good"


@dataclass(frozen=True)
class Problem:
    alert: str
    severity: Severity
    verdict: str
    message: str
    # Whom it is about. Without `pipeline`, the whole site.
    labels: dict[str, str] = field(default_factory=dict)


class Rule(Enum):
    """An alert's name, its severity and its verdict. Of two equally severe, the earlier gives the verdict."""

    STATE_UNWRITABLE = "OpsdStateUnwritable", Severity.CRITICAL, "Cannot record"
    STORE_DOWN = "OpsdStoreDown", Severity.CRITICAL, "Cannot publish"
    MODEL_MISSING = "OpsdModelMissing", Severity.CRITICAL, "No model"
    PRODUCT_STALE = "OpsdProductStale", Severity.CRITICAL, "Late"
    NOT_POLLING = "OpsdNotPolling", Severity.CRITICAL, "Not polling"
    PAUSED = "OpsdPaused", Severity.WARNING, "Paused"
    IMAGE_SUSPECT = "OpsdImageSuspect", Severity.WARNING, "Suspect image"
    FORECAST_ALONE = "OpsdForecastAlone", Severity.WARNING, "Forecast alone"
    SOURCE_DOWN = "OpsdSourceDown", Severity.WARNING, "Source down"
    STATION_SILENT = "OpsdStationSilent", Severity.WARNING, "Station silent"
    STATION_GAPS = "OpsdStationGaps", Severity.WARNING, "Gaps"
    RUNS_FAILING = "OpsdRunsFailing", Severity.WARNING, "Runs failing"
    INPUTS_REFUSED = "OpsdInputsRefused", Severity.WARNING, "Files refused"
    SOURCE_SILENT = "OpsdSourceSilent", Severity.WARNING, "Source silent"
    BACKLOG = "OpsdBacklog", Severity.WARNING, "Backlog"
    COVERAGE_DROPPED = "OpsdCoverageDropped", Severity.WARNING, "Low coverage"
    WITHOUT_MODEL = "OpsdPublishingWithoutModel", Severity.WARNING, "Without a model"
    INPUT_DRIFT = "OpsdInputDrift", Severity.WARNING, "Input drifts"
    SKILL_LOST = "OpsdSkillLost", Severity.WARNING, "Skill lost"
    MODEL_RUNNING_OUT = "OpsdModelMissingNextMonth", Severity.WARNING, "No model next month"
    REFERENCES_STOPPED = "OpsdReferencesStopped", Severity.WARNING, "References stopped"
    TRAINING_TROUBLE = "OpsdTrainingTrouble", Severity.WARNING, "Training trouble"
    OBJECTS_UNSENT = "OpsdObjectsUnsent", Severity.WARNING, "Objects unsent"
    WEBHOOK_FAILING = "OpsdWebhookFailing", Severity.WARNING, "Webhook failing"
    NOTICES_SET_ASIDE = "OpsdNoticesSetAside", Severity.WARNING, "Notices refused"
    WORKERS_DYING = "OpsdWorkersDying", Severity.WARNING, "Workers dying"
    DISK_LOW = "OpsdDiskLow", Severity.WARNING, "Disk low"
    CONFIGURATION_REFUSED = "OpsdConfigurationRefused", Severity.WARNING, "Reload refused"
    DEGRADED = "OpsdProductDegraded", Severity.INFO, "Degraded"
    CANDIDATE_WAITING = "OpsdCandidateWaiting", Severity.INFO, "Candidate waiting"

    def __init__(self, alert: str, severity: Severity, verdict: str) -> None:
        self.alert = alert
        self.severity = severity
        self.verdict = verdict

    def found(self, message: str, **labels: str) -> Problem:
        known = {name: value for name, value in labels.items() if value}
        return Problem(self.alert, self.severity, self.verdict, message, known)


@dataclass(frozen=True)
class Verdict:
    severity: Severity
    words: str


@dataclass(frozen=True)
class Health:
    # Whether no problem is worse than `info`.
    ok: bool
    pipelines: dict[str, Verdict]
    # Worst first.
    problems: list[Problem]

    @property
    def summary(self) -> Verdict:
        """The whole site in one line."""
        serious = [problem for problem in self.problems if problem.severity is not Severity.INFO]
        if not serious:
            return Verdict(Severity.GOOD, "All is well")
        count = "1 problem needs" if len(serious) == 1 else f"{len(serious)} problems need"
        return Verdict(serious[0].severity, f"{serious[0].verdict}: {count} attention")

    def problems_of(self, pipeline: str | None) -> list[Problem]:
        """None stands for the site as a whole."""
        return [problem for problem in self.problems if problem.labels.get("pipeline") == pipeline]


def assess(status: Status) -> Health:
    problems = [*_daemon(status), *_delivery(status)]
    for name, pipeline in status.pipelines.items():
        for rules in (_timeliness, _quality, _inputs, _models):
            for problem in rules(pipeline, status.time):
                problems.append(replace(problem, labels={"pipeline": name} | problem.labels))
    alerts = [rule.alert for rule in Rule]
    problems.sort(key=lambda one: (list(Severity).index(one.severity), alerts.index(one.alert)))
    return Health(
        ok=all(problem.severity is Severity.INFO for problem in problems),
        pipelines={
            name: _verdict(name, one, problems, status.time) for name, one in status.pipelines.items()
        },
        problems=problems,
    )


def _verdict(name: str, pipeline: PipelineStatus, problems: Sequence[Problem], now: datetime) -> Verdict:
    """By the worst of its own problems, and of the site's that stop products."""

    def bears_on_it(problem: Problem) -> bool:
        if "pipeline" in problem.labels:
            return problem.labels["pipeline"] == name
        return problem.severity is Severity.CRITICAL

    worst = next(filter(bears_on_it, problems), None)
    if worst and worst.severity is not Severity.INFO:
        return Verdict(worst.severity, worst.verdict)
    if pipeline.schedule and _hour_owed(pipeline, now) is None:
        return Verdict(Severity.INFO, "Out of season")
    if worst:
        return Verdict(Severity.INFO, f"On time, {worst.verdict.lower()}")
    return Verdict(Severity.GOOD, "On time")


def _daemon(status: Status) -> Iterator[Problem]:
    daemon = status.daemon
    free = daemon.free_bytes
    if daemon.disk_error or (free is not None and free < FULL_DISK_BYTES):
        cause = daemon.disk_error or "its disk is full"
        yield Rule.STATE_UNWRITABLE.found(f"the state folder cannot be written: {cause}")
    if free is not None and free < LOW_DISK_BYTES:
        yield Rule.DISK_LOW.found(f"the state folder has {free / 1e9:.1f} GB free")
    if _is_older(daemon.last_poll, timedelta(seconds=2 * daemon.poll_seconds) + POLL_GRACE, status.time):
        yield Rule.NOT_POLLING.found(f"the sources have not been polled {_since(daemon.last_poll)}")
    if daemon.reload_error:
        yield Rule.CONFIGURATION_REFUSED.found(f"the new configuration was refused: {daemon.reload_error}")
    if _repeats(daemon.workers_lost, WORKER_SPAN, status.time):
        yield Rule.WORKERS_DYING.found(f"{REPEATS} or more workers died or hung within an hour")


def _delivery(status: Status) -> Iterator[Problem]:
    store = status.store
    webhook = status.webhook
    if store.error:
        yield Rule.STORE_DOWN.found(f"the store fails, and {store.unsent} objects wait: {store.error}")
    if store.oldest_since and _is_older(store.oldest_since, UNSENT_PATIENCE, status.time):
        waited = f"{store.oldest_key} has waited {_since(store.oldest_since)}"
        yield Rule.OBJECTS_UNSENT.found(f"{store.unsent} objects are not in the store; {waited}")
    if webhook.error and webhook.unsent:
        waiting = f"{webhook.unsent} notifications wait"
        yield Rule.WEBHOOK_FAILING.found(f"the webhook fails, and {waiting}: {webhook.error}")
    if webhook.set_aside:
        message = f"the webhook has refused {webhook.set_aside} notices; `opsd notices` lists them"
        yield Rule.NOTICES_SET_ASIDE.found(message)


def _timeliness(pipeline: PipelineStatus, now: datetime) -> Iterator[Problem]:
    """A pause, a missing model and a silent station say why products are late, so each stands in for that."""
    if paused := pipeline.paused:
        cause = f": {paused.reason}" if paused.reason else ""
        yield Rule.PAUSED.found(f"paused by {paused.by} {_since(paused.since)}{cause}")
    owed = _hour_owed(pipeline, now)
    newest = pipeline.newest.slot if pipeline.newest else None
    is_excused = pipeline.paused or (pipeline.needs_model and pipeline.lacks_model)
    if owed and not is_excused and (newest is None or newest < owed):
        held = f"the newest in the store is of {format_time(newest)}" if newest else "the store has none"
        yield Rule.PRODUCT_STALE.found(f"the product of {format_time(owed)} is late; {held}")
    for name, station in pipeline.stations.items():
        yield from _station(name, station, bool(is_excused), now)
    if pipeline.backlog_since and _is_older(pipeline.backlog_since, BACKLOG_PATIENCE, now):
        trend = f"their number has not fallen {_since(pipeline.backlog_since)}"
        yield Rule.BACKLOG.found(f"{pipeline.backlog} slots are due, and {trend}")


def _hour_owed(pipeline: PipelineStatus, now: datetime) -> datetime | None:
    """The newest hour whose product must be in the store by now; None out of season."""
    schedule = pipeline.schedule
    if schedule is None:
        return None
    hour = floor_hour(now - timedelta(seconds=schedule.deadline_seconds) - PRODUCT_GRACE)
    return hour if schedule.in_season(hour) and schedule.in_season(now) else None


def _station(name: str, station: StationStatus, is_excused: bool, now: datetime) -> Iterator[Problem]:
    patience = station.silent_hours * HOUR
    if _is_older(station.last_observation, patience, now):
        message = f"{name} is late: it has had no accepted value {_since(station.last_observation)}"
        if not _is_older(station.last_row, patience, now):
            message += ", though rows still come"
        yield Rule.STATION_SILENT.found(message, station=name)
    elif _is_older(station.published_until, patience, now) and not is_excused:
        lack = f"the store has had none of its values {_since(station.published_until)}"
        yield Rule.PRODUCT_STALE.found(f"{name} is late: it reports, but {lack}", station=name)
    elif station.gap_hours > RECENT_HOURS / 2:
        message = f"{name} has no accepted value in {station.gap_hours} of its last {RECENT_HOURS} hours"
        yield Rule.STATION_GAPS.found(message, station=name)


def _quality(pipeline: PipelineStatus, now: datetime) -> Iterator[Problem]:
    if pipeline.failed_runs:
        yield Rule.RUNS_FAILING.found(f"{pipeline.failed_runs} runs failed within the last hour")
    newest = pipeline.newest
    if newest is None or not pipeline.in_season(now):
        return
    usual = pipeline.usual_coverage
    if usual and newest.coverage is not None and newest.coverage < usual / 2:
        message = f"the newest product covers {newest.coverage:.0%}, where {usual:.0%} is usual"
        yield Rule.COVERAGE_DROPPED.found(message)
    if newest.drift and newest.drift > DRIFT_LIMIT:
        message = f"{newest.drift:.0%} of the newest product is from input unlike the training data"
        yield Rule.INPUT_DRIFT.found(message)
    if pipeline.stood_in_for:
        lack = ", ".join(pipeline.stood_in_for)
        yield Rule.FORECAST_ALONE.found(f"the newest products rest on the forecast, for want of {lack}")
    if newest.suspect:
        yield Rule.IMAGE_SUSPECT.found(f"the newest product is from a suspect image, {newest.degraded}")
    elif newest.lacks_input:
        yield Rule.DEGRADED.found(f"the newest product is degraded: {newest.degraded}")


def _inputs(pipeline: PipelineStatus, now: datetime) -> Iterator[Problem]:
    expects_files = pipeline.schedule and pipeline.in_season(now) and pipeline.in_season(now - SOURCE_SILENCE)
    for source in pipeline.sources:
        labels = {"station": source.station, "source": str(source.position), "url": source.url}
        patience = FORECAST_SILENCE if source.is_forecast else SOURCE_SILENCE
        if source.error:
            yield Rule.SOURCE_DOWN.found(f"the source {source.url} fails: {source.error}", **labels)
        elif expects_files and not source.standby and _is_older(source.last_input, patience, now):
            message = f"the source {source.url} has offered no new file {_since(source.last_input)}"
            yield Rule.SOURCE_SILENT.found(message, **labels)
    for reason, times in pipeline.refusals.items():
        if pipeline.refused_count and _repeats(times, REFUSAL_SPAN, now):
            message = f"{REPEATS} or more files were refused as {reason} within three hours"
            yield Rule.INPUTS_REFUSED.found(message, reason=reason)


def _models(pipeline: PipelineStatus, now: datetime) -> Iterator[Problem]:
    if pipeline.lacks_model and pipeline.in_season(now):
        yield _lack_of_model(pipeline)
    elif month := pipeline.unserved_month:
        yield Rule.MODEL_RUNNING_OUT.found(
            f"no active model serves {month:%B}, so products stop on {month:%Y-%m-%d}; train that month, "
            "or activate the bundled model with --override; `opsd models list` names it"
        )
    for row in pipeline.learning:
        yield from _learning(row, now)


def _lack_of_model(pipeline: PipelineStatus) -> Problem:
    lack = "no active model serves the newest scene"
    if pipeline.needs_model:
        return Rule.MODEL_MISSING.found(f"{lack}, so nothing is published", required="true")
    problem = Rule.WITHOUT_MODEL.found(f"{lack}, so its product is made without one", required="false")
    # Every site starts so, and can only wait until it has enough to train on.
    return problem if pipeline.models else replace(problem, severity=Severity.INFO)


def _learning(row: LearningStatus, now: datetime) -> Iterator[Problem]:
    whose = row.station and f"{row.station}: "
    if row.has_trouble:
        yield Rule.TRAINING_TROUBLE.found(f"{whose}{row.summary}", station=row.station)
    if row.candidate:
        yield Rule.CANDIDATE_WAITING.found(f"{whose}{row.summary}", station=row.station)
    for variable, skill in row.skill.items():
        if row.skill_samples >= LEAST_SKILL_SAMPLES and skill.ratio and skill.ratio > 1:
            message = f"{whose}the RMSE of {variable} is {skill.ratio:.2f} of the baseline's"
            yield Rule.SKILL_LOST.found(message, station=row.station, variable=variable)
    if row.awaits_reference and _is_older(row.awaits_reference, _reference_patience(row), now):
        message = f"no reference has come for the scenes from {format_time(row.awaits_reference)} on"
        yield Rule.REFERENCES_STOPPED.found(message, station=row.station)


def _reference_patience(row: LearningStatus) -> timedelta:
    if not (row.newest_reference and row.reference_came):
        return MOST_REFERENCE_PATIENCE
    lag = row.reference_came - row.newest_reference
    return min(max(REFERENCE_LAGS * lag, LEAST_REFERENCE_PATIENCE), MOST_REFERENCE_PATIENCE)


def _is_older(moment: datetime | None, age: timedelta, now: datetime) -> bool:
    """What has never happened is older than anything."""
    return moment is None or now - moment > age


def _repeats(times: Sequence[datetime], span: timedelta, now: datetime) -> bool:
    return sum(now - span <= time <= now for time in times) >= REPEATS


def _since(moment: datetime | None) -> str:
    return f"since {format_time(moment)}" if moment else "yet"
