"""The `[training]` table: what the daemon does about models by itself."""

from typing import Any

from pydantic import Field

from opsd.settings.base import Section


class TrainingSettings(Section):
    automatic: bool = True
    activate: bool = False
    retrain_days: float | None = Field(default=None, gt=0, le=36500)
    poll_minutes: float = Field(default=15, gt=0, le=7 * 24 * 60)
    skill_days: float = Field(default=30, gt=0, le=3650)
    nice: int = Field(default=19, ge=0, le=19)
    # By pipeline, what `--set` would give. Each pipeline checks its own, which the parent cannot import.
    options: dict[str, dict[str, Any]] = Field(default_factory=dict)
