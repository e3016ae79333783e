"""Where each series stands with its models, from what the learner has written and the registry."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from opsd.registry.registry import Registry
from opsd.series import Series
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


def read_learning(state_dir: Path) -> list[LearningStatus]:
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
        found.append(replace(status, summary="; ".join(filter(None, (status.error, status.summary)))))
    return found


def _with_ratio(skill: Skill) -> SkillStatus:
    return SkillStatus(**dict(skill), ratio=skill.rmse / skill.baseline_rmse if skill.baseline_rmse else None)
