"""What the gate found, as kept beside a bundle."""

from datetime import datetime
from typing import Any

from opsd.registry.records import Record
from opsd.settings.base import Section


class Ratio(Section):
    """The candidate's RMSE over a rival's, with its 95% interval. Below 1 is better; None is undefined."""

    estimate: float | None = None
    low: float | None = None
    high: float | None = None
    # Of one variable: the two RMSEs, over all its values.
    rmse: float | None = None
    rival_rmse: float | None = None

    def describe(self) -> str:
        if None in (self.estimate, self.low, self.high):
            return "undefined"
        return f"{self.estimate:.3f} (95% interval {self.low:.3f} to {self.high:.3f})"


class Contest(Section):
    """The candidate beside one rival, on samples that neither has seen."""

    rival: str
    samples: int
    # The geometric mean over the variables.
    overall: Ratio = Ratio()
    variables: dict[str, Ratio] = {}  # noqa: RUF012
    objection: str | None = None


class Verdict(Record):
    judged: datetime
    baseline: Contest
    # One for each active model that the candidate would take work from.
    models: tuple[Contest, ...] = ()
    # For a model of imagery and a forecast. It says what the imagery adds, and decides nothing.
    imagery: Contest | None = None
    dismissed: bool = False
    # Each variable in words, with its unit.
    labels: dict[str, str] = {}  # noqa: RUF012

    @property
    def objections(self) -> list[str]:
        return [contest.objection for contest in (self.baseline, *self.models) if contest.objection]

    @property
    def passed(self) -> bool:
        return not self.objections

    def describe(self) -> str:
        """Words that follow "the gate"."""
        if not self.passed:
            return f"refuses it: {'; '.join(self.objections)}"
        is_idle = self.imagery and self.imagery.objection
        return "passes it, but credits the imagery with nothing" if is_idle else "passes it"

    def summary(self) -> dict[str, Any]:
        return {"passed": self.passed, "objections": self.objections, **self.model_dump(mode="json")}

    def table(self) -> tuple[list[str], list[list[Any]]]:
        rows = [
            [
                contest.rival,
                self.labels.get(name, name),
                contest.samples,
                ratio.rmse,
                ratio.rival_rmse,
                ratio.estimate,
                ratio.low,
                ratio.high,
            ]
            for contest in filter(None, (self.baseline, *self.models, self.imagery))
            for name, ratio in (contest.variables | {"all": contest.overall}).items()
            if name != "all" or len(contest.variables) != 1
        ]
        return ["Against", "Variable", "Samples", "RMSE", "Rival's RMSE", "RMSE ratio", "Low", "High"], rows
