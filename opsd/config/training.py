"""The `[training]` table: what the daemon does about models by itself."""

from pydantic import Field

from opsd.config.base import Table


class TrainingSettings(Table):
    automatic: bool = True
    activate: bool = False
    retrain_days: float | None = Field(default=None, gt=0)
