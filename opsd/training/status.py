"""Where each pipeline and station stands with its models: written by the learner, read by anyone.

No array library may be imported from here.
"""

from datetime import datetime
from pathlib import Path
from typing import Literal

from opsd.registry.records import Record, read_record, write_record
from opsd.series import Series
from opsd.settings.base import Section

State = Literal["serving", "collecting", "ready", "training", "waiting", "refused", "failed"]


class Skill(Section):
    """One variable of the published products, against references that came later."""

    rmse: float
    mae: float
    bias: float
    baseline_rmse: float
    count: int


class Attempt(Section):
    """A training run that the daemon began. It resumes with the same range until it has an outcome."""

    started: datetime
    first: datetime
    last: datetime
    samples: int
    months: tuple[int, ...]
    # A digest of the kind of scene and of the options: if either changes, the attempt says nothing any more.
    recipe: str
    outcome: Literal["passed", "refused", "failed"] | None = None
    model: str | None = None
    reason: str = ""


class TrainingStatus(Section):
    pipeline: str
    station: str = ""
    state: State = "collecting"
    summary: str = "not looked at yet"
    checked: datetime | None = None
    error: str | None = None
    # A digest of all that the last look depended on. While it stays the same, there is nothing to do.
    basis: str = ""
    samples_found: int = 0
    samples_needed: int = 0
    newest_reference: datetime | None = None
    attempt: Attempt | None = None
    skill: dict[str, Skill] = {}  # noqa: RUF012
    skill_samples: int = 0
    skill_until: datetime | None = None


class TrainingStatuses(Record):
    series: tuple[TrainingStatus, ...] = ()


def statuses_path(state_dir: Path) -> Path:
    return state_dir / "learning" / "status.json"


def read_statuses(state_dir: Path) -> dict[Series, TrainingStatus]:
    record = read_record(TrainingStatuses, statuses_path(state_dir)) or TrainingStatuses()
    return {Series(status.pipeline, status.station): status for status in record.series}


def write_statuses(state_dir: Path, statuss: dict[Series, TrainingStatus]) -> None:
    write_record(TrainingStatuses(series=tuple(statuss.values())), statuses_path(state_dir))
