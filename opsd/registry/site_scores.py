"""What a model's estimates have shown against the site's own references, as kept beside its bundle."""

from opsd.registry.records import Record
from opsd.settings.base import Section


class MonthCheck(Section):
    year: int
    days: int
    # The estimates that beat their baseline, with intervals that held.
    verified: tuple[str, ...]


class ImagerScores(Section):
    """Of one satellite over one box. Each mapping is by estimate."""

    satellite: str | None = None
    grid: str | None = None
    simulated: bool = False
    # On the same hours. Empty until there are enough of them.
    rmse: dict[str, float] = {}  # noqa: RUF012
    # What the uncertainty is multiplied by, for its 90 % interval to hold.
    spread: dict[str, float] = {}  # noqa: RUF012
    months: dict[int, MonthCheck] = {}  # noqa: RUF012

    def is_verified(self, estimate: str, month: int) -> bool:
        return month in self.months and estimate in self.months[month].verified


class SiteScores(Record):
    imagers: tuple[ImagerScores, ...] = ()

    def of(self, satellite: str | None, grid: str | None, simulated: bool) -> ImagerScores:
        """With no satellite, those of any."""
        for scores in self.imagers:
            if satellite in (None, scores.satellite) and (scores.grid, scores.simulated) == (grid, simulated):
                return scores
        return ImagerScores(satellite=satellite, grid=grid, simulated=simulated)
