"""From scored hours to what a model has earned at the site: its estimates' order and intervals."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from opsd.contract.training import Comparison
from opsd.learning.scores import Z90
from opsd.registry.site_scores import ImagerScores, MonthCheck
from opsd.settings.base import Section

# One spell of weather must not reorder the estimates, or resize their intervals.
DAYS_TO_RANK = 5
DAYS_TO_VERIFY = 14
HONEST_COVERAGE = 0.85, 0.95
# Errors in units of their stated uncertainty.
_EDGES = np.geomspace(0.03, 100, 50)


class Outcome(Section):
    """One estimate in one hour."""

    values: int
    squared: float
    baseline_squared: float
    # How many errors lie below each of the edges.
    below: tuple[int, ...]


Hours = Mapping[datetime, Mapping[str, Outcome]]


def outcomes(comparisons: Mapping[str, Comparison]) -> dict[str, Outcome]:
    """Of the comparisons that state an uncertainty."""
    found = {}
    for name, one in comparisons.items():
        if one.uncertainty is not None and one.reference.size:
            errors = np.abs(one.predicted - one.reference, dtype=float)
            found[name] = Outcome(
                values=errors.size,
                squared=np.sum(errors**2),
                baseline_squared=np.sum((one.baseline - one.reference) ** 2, dtype=float),
                below=np.searchsorted(np.sort(errors / one.uncertainty), _EDGES).tolist(),
            )
    return found


def updated(scores: ImagerScores, hours: Hours) -> ImagerScores:
    """What too few hours say nothing about stays as it was."""
    names = {name for hour in hours.values() for name in hour}
    plentiful = sorted(name for name in names if _days(_with(hours, [name])) >= DAYS_TO_RANK)
    spread = {name: _spread(_with(hours, [name]), name) for name in plentiful}
    shared = _with(hours, plentiful)
    rmse = {name: _rmse(shared, name) for name in plentiful} if _days(shared) >= DAYS_TO_RANK else {}

    by_month: dict[tuple[int, int], dict[datetime, Mapping[str, Outcome]]] = defaultdict(dict)
    for slot, hour in sorted(hours.items()):
        by_month[slot.year, slot.month][slot] = hour
    months = dict(scores.months)
    for (year, month), its_hours in by_month.items():
        days, known = _days(its_hours), months.get(month)
        # As the window moves on, it keeps only the end of a month that it has judged whole.
        if days >= DAYS_TO_VERIFY and (known is None or (year, days) >= (known.year, known.days)):
            verified = (name for name in sorted(names) if _is_verified(_with(its_hours, [name]), name))
            months[month] = MonthCheck(year=year, days=days, verified=tuple(verified))
    changes = {"rmse": rmse or scores.rmse, "spread": scores.spread | spread, "months": months}
    return scores.model_copy(update=changes)


def _is_verified(hours: Hours, name: str) -> bool:
    """It beats its baseline, and intervals that are sized on the earlier days hold on the later ones."""
    if _days(hours) < DAYS_TO_VERIFY:
        return False
    if sum(hour[name].squared - hour[name].baseline_squared for hour in hours.values()) >= 0:
        return False
    middle = sorted({slot.date() for slot in hours})[_days(hours) // 2]
    earlier = {slot: hour for slot, hour in hours.items() if slot.date() < middle}
    later = {slot: hour for slot, hour in hours.items() if slot.date() >= middle}
    coverage = np.interp(np.log(Z90 * _spread(earlier, name)), np.log(_EDGES), _shares(later, name))
    return bool(HONEST_COVERAGE[0] <= coverage <= HONEST_COVERAGE[1])


def _spread(hours: Hours, name: str) -> float:
    return float(np.exp(np.interp(0.9, _shares(hours, name), np.log(_EDGES))) / Z90)


def _shares(hours: Hours, name: str) -> NDArray[np.float64]:
    below = np.sum([hour[name].below for hour in hours.values()], axis=0)
    return below / sum(hour[name].values for hour in hours.values())


def _rmse(hours: Hours, name: str) -> float:
    ours = [hour[name] for hour in hours.values()]
    return (sum(one.squared for one in ours) / sum(one.values for one in ours)) ** 0.5


def _with(hours: Hours, names: Sequence[str]) -> Hours:
    return {slot: hour for slot, hour in hours.items() if all(name in hour for name in names)}


def _days(hours: Hours) -> int:
    return len({slot.date() for slot in hours})
