"""Where each series stands with its models, from what the learner has written and the registry."""

from dataclasses import dataclass, replace
from datetime import datetime

from opsd.daemon.instance import Instance
from opsd.ledger import scenes
from opsd.monitoring.progress import reference_came
from opsd.registry.registry import Registry
from opsd.series import Series
from opsd.times import EARLIEST, HOUR
from opsd.training.status import Skill, TrainingStatus, read_statuses


@dataclass(frozen=True)
class SkillStatus:
    rmse: float
    mae: float
    bias: float
    baseline_rmse: float
    count: int
    ratio: float | None


@dataclass(frozen=True)
class LearningStatus:
    pipeline: str
    station: str
    state: str
    summary: str
    checked: datetime | None
    error: str | None
    samples_found: int
    samples_needed: int
    newest_reference: datetime | None
    skill: dict[str, SkillStatus]
    skill_samples: int
    skill_until: datetime | None
    # A model that has passed the gate and waits, and the path of its report.
    candidate: str | None = None
    report: str | None = None
    # When the newest reference was first seen, and the first scene after it.
    reference_came: datetime | None = None
    awaits_reference: datetime | None = None

    @property
    def has_trouble(self) -> bool:
        return bool(self.error) or self.state in ("failed", "refused")


def read_learning(instance: Instance) -> list[LearningStatus]:
    state_dir = instance.config.state_dir
    registry = Registry(state_dir / "models")
    written = read_statuses(state_dir)
    waiting = registry.candidates()
    found = []
    for series in map(Series._make, sorted({*written, *waiting})):
        record = written.get(series) or TrainingStatus(pipeline=series.pipeline, station=series.station)
        skill = {variable: _with_ratio(skill) for variable, skill in record.skill.items()}
        status = LearningStatus(**record.model_dump(exclude={"basis", "attempt", "skill"}), skill=skill)
        if candidate := waiting.get(series):
            page = registry.report_path(candidate.id)
            summary = (
                f"{candidate.id} has passed the gate, and waits for `opsd models activate {candidate.id}`"
            )
            report = str(page) if page.exists() else None
            status = replace(status, state="waiting", summary=summary, candidate=candidate.id, report=report)
        elif status.state == "waiting":
            status = replace(status, state="serving", summary="the candidate no longer waits")
        status = _with_references(instance, series, status)
        if status.error:
            status = replace(status, summary="; ".join(filter(None, (status.error, status.summary))))
        found.append(status)
    return found


def _with_references(instance: Instance, series: Series, status: LearningStatus) -> LearningStatus:
    settings = instance.config.series().get(series)
    if not (settings and settings.references):
        return status
    newest = status.newest_reference
    start = newest + HOUR if newest else EARLIEST
    first = min(scenes.between(instance.ledger, series, start, count=1), default=None)
    return replace(
        status,
        reference_came=newest and reference_came(instance, series, newest),
        awaits_reference=first.slot if first else None,
    )


def _with_ratio(skill: Skill) -> SkillStatus:
    return SkillStatus(**dict(skill), ratio=skill.rmse / skill.baseline_rmse if skill.baseline_rmse else None)
