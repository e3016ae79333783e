"""From rows of any step to hourly values in UTC."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsd.formats.tables.reader import LONGEST_STEP
from opsd.pipelines.stations.ingest.clock import HOUR, WHOLE, Floats, Mask, row_steps, stamp_kind, utc_stamps
from opsd.pipelines.stations.ingest.columns import Choice, candidates, choose_columns, is_per_row
from opsd.pipelines.stations.ingest.evidence import written_values
from opsd.pipelines.stations.ingest.rows import Rows, precedence, strays
from opsd.pipelines.stations.ingest.samples import read_samples
from opsd.pipelines.stations.ingest.series import Series
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import VARIABLES, Flag

# The variables that a second sensor can check.
_TWINNED = ("Ta", "RH", "WS", "P")
_REFUSALS = Flag.WRONG_UNIT | Flag.IMPLAUSIBLE | Flag.SPIKE


class _Timing:
    """How the rows of some blocks fall into the hours from `start`."""

    def __init__(self, blocks: Sequence[Rows], start: int, hours: int, settings: StationSettings) -> None:
        kind = stamp_kind(blocks[0], settings)
        names = sorted({origin for rows in blocks for origin in rows.origins}, key=precedence)
        ranks = {origin: rank for rank, origin in enumerate(names)}
        self.rank = np.concatenate(
            [np.array([ranks[o] for o in rows.origins])[rows.origin] for rows in blocks]
        )
        stamps, self.stamp = np.unique(
            np.concatenate([utc_stamps(r, settings) for r in blocks]), return_inverse=True
        )
        if kind == "both":
            steps = np.zeros(len(stamps))
            np.maximum.at(steps, self.stamp, np.concatenate([rows.spans for rows in blocks]).astype(float))
        else:
            steps = row_steps(-stamps[::-1])[::-1] if kind == "start" else row_steps(stamps)
        # A synoptic report stands for the hour in which it was made.
        is_synoptic = (steps * WHOLE > HOUR) & (steps <= LONGEST_STEP) & (kind != "both")
        usable = ((steps * WHOLE <= HOUR) | is_synoptic) & ~strays(stamps)
        steps = np.select([is_synoptic, usable], [HOUR, steps], 1)
        ends = stamps - start + steps * {"start": 1, "middle": 0.5}.get(kind, 0) * ~is_synoptic
        last = np.ceil(ends / HOUR).astype(np.int64) - 1
        share = np.where(is_synoptic | (kind == "instant"), 1, (ends - last * HOUR) / steps)
        share = np.select([share >= WHOLE, share <= 1 - WHOLE], [1, 0], share)
        # A row is cut into the parts that lie in its last hour and in the one before.
        hour, share = np.r_[last, last - 1], np.r_[share, 1 - share]
        kept = np.flatnonzero(np.tile(usable, 2) & (share > 0) & (hour >= 0) & (hour < hours))
        self.hours, self.count = hours, len(stamps)
        self.row, self.hour, self.share = kept % len(stamps), hour[kept], share[kept]
        self.weight = self.share * steps[self.row] / HOUR
        self.logged = self.total(self.weight) > 0
        self.synoptic = self.any(is_synoptic[self.row])
        self.single = self.any(steps[self.row] >= WHOLE * HOUR)
        self.is_instant = kind == "instant"

    def any(self, parts: Mask) -> Mask:
        return self.total(parts) > 0

    def total(self, parts: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self.hour, parts, self.hours)

    def resolve(
        self, samples: Floats, sound: NDArray[np.bool_]
    ) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
        """For each stamp the row that counts, and whether files disagree there."""
        if len(samples) == self.count:
            return np.argsort(self.stamp, kind="stable"), np.zeros(self.count, bool)
        order = np.lexsort((self.rank, sound, np.isfinite(samples), self.stamp))
        first = np.searchsorted(self.stamp[order], np.arange(self.count))
        low, high = (extreme.reduceat(samples[order], first) for extreme in (np.fmin, np.fmax))
        return order[np.r_[first[1:], len(order)] - 1], high - low > 1e-4 + 1e-6 * np.abs(high)


def hourly_series(
    blocks: Sequence[Rows], start: int, hours: int, settings: StationSettings
) -> dict[str, Series]:
    """Every variable that the blocks hold, for the hours from `start`, in seconds since 1970 UTC."""
    sensors: dict[str, dict[Any, dict[int, tuple[Choice, ...]]]] = {}
    for number, rows in enumerate(blocks):
        for variable, choices in candidates(rows.layout, settings).items():
            key = choices[0].rank, rows.layout.table, stamp_kind(rows, settings)
            sensors.setdefault(variable, {}).setdefault(key, {})[number] = choices
    timings: dict[tuple[int, ...], _Timing] = {}

    def average(choices: Mapping[int, Choice]) -> Series:
        members, own = tuple(choices), [blocks[number] for number in choices]
        if members not in timings:
            timings[members] = _Timing(own, start, hours, settings)
        return _average(own, list(choices.values()), timings[members], settings)

    result: dict[str, Series] = {}
    for variable, groups in sensors.items():
        ranked: dict[Any, Series] = {}
        for key, tables in sorted(groups.items()):
            series = average({number: choices[0] for number, choices in tables.items()})
            # A repeated name is no twin: nothing says what it measures.
            twins = {n: own[1] for n, own in tables.items() if len(own) > 1 and " #" not in own[1].name}
            if twins and variable in _TWINNED:
                series.twin = average(twins).accepted
            ranked[key[0]] = _same_sensor(ranked[key[0]], series, variable) if key[0] in ranked else series
        result[variable], *others = ranked.values()
        # The operator's list of names is one sensor's history.
        is_listed = variable in settings.columns and settings.columns[variable].column
        for other in others:
            # Another sensor stands in only while the first is not in any file, never while it is merely dead.
            flag = 0 if is_listed else Flag.STAND_IN
            result[variable] = result[variable].overlaid(other, ~result[variable].logged, flag)
    return {name: series for name, series in result.items() if series.logged.any()}


def _average(
    blocks: Sequence[Rows], choices: Sequence[Choice], timing: _Timing, settings: StationSettings
) -> Series:
    choice = choices[0]
    variable = choice.meaning.variable
    converted = [read_samples(rows, own, settings) for rows, own in zip(blocks, choices, strict=True)]
    samples = np.concatenate([own.values for own in converted])
    marks = np.concatenate([own.flags for own in converted])
    low, high = VARIABLES[variable].accepted
    in_range = (samples >= low) & (samples <= high)
    sound = in_range & (marks & _REFUSALS.value == 0)
    winner, conflict = timing.resolve(samples, sound)
    parts = winner[timing.row]
    samples, sound, marks, in_range = samples[parts], sound[parts], marks[parts], in_range[parts]
    present = np.isfinite(samples)

    def is_enough(used: Mask) -> Mask:
        covered = timing.total(timing.weight * used)
        return (
            np.abs(covered - 1) <= 1 - WHOLE
            if variable == "Prec"
            else covered >= settings.min_coverage - 1e-9
        )

    enough = is_enough(sound)
    used = np.where(enough[timing.hour], sound, present)
    is_calm = np.zeros(timing.hours, bool)
    if variable == "WD":
        # A vane at rest points nowhere.
        turning = np.concatenate([_has_wind(rows, settings) for rows in blocks])[parts]
        is_calm = ~timing.any(used & turning)
        used &= turning | is_calm[timing.hour]
    observed = _combine(variable, samples, used, timing)
    # What covers three hours says nothing of one.
    is_too_coarse = timing.synoptic & (
        variable == "Prec" or choice.statistic in ("mean", "sum") or is_per_row(choice)
    )
    is_sample = variable != "Prec" and (choice.statistic == "sample" or timing.is_instant)
    series = Series(
        observed,
        np.zeros(timing.hours, np.int32),
        timing.logged,
        timing.synoptic | timing.single & is_sample,
        [choice.name],
        [own.problem for own in converted if own.problem],
        [f"{own.verdict.unit}: {own.verdict.assumption}" for own in converted if own.verdict.assumption],
    )
    series.flags[timing.any(conflict[timing.row])] |= Flag.CONFLICT.value
    series.mark(~enough & timing.any(present & ~in_range & (marks & _REFUSALS.value == 0)), Flag.OUT_OF_RANGE)
    series.mark(enough & (observed > high + 1e-6), Flag.OUT_OF_RANGE)
    series.mark(~is_enough(present) | is_too_coarse, Flag.TOO_FEW_SAMPLES)
    series.mark(is_calm, Flag.CALM)
    for flag in Flag(int(np.bitwise_or.reduce(marks))):
        hit = timing.any(present & (marks & flag.value != 0))
        series.mark(hit & ~enough if flag in _REFUSALS else hit, flag)
    return series


def _has_wind(rows: Rows, settings: StationSettings) -> Mask:
    speed = choose_columns(rows.layout, settings).get("WS")
    return written_values(rows, speed, settings) != 0 if speed else np.ones(len(rows), bool)


def _combine(variable: str, samples: Floats, used: NDArray[np.bool_], timing: _Timing) -> Floats:
    samples, weight = np.where(used, samples, 0), timing.weight * used
    covered = timing.total(weight)
    covered = np.where(covered > 0, covered, np.nan)
    if variable == "Prec":
        return timing.total(samples * timing.share) + 0 * covered
    if variable == "WD":
        east, north = (timing.total(weight * part(np.radians(samples))) for part in (np.sin, np.cos))
        direction = np.degrees(np.arctan2(east, north)).round(9) % 360
        return np.where(np.hypot(east, north) / covered > 1e-6, direction, np.nan)
    return timing.total(samples * weight) / covered


def _same_sensor(first: Series, second: Series, variable: str) -> Series:
    """One column in two tables, such as a logger's minutes and its half-hours."""
    limits = VARIABLES[variable]
    differ = np.abs(first.accepted - second.accepted) > (limits.high - limits.low) / 1000
    joined = first.overlaid(
        second, np.isnan(first.observed) | np.isnan(first.accepted) & ~np.isnan(second.accepted)
    )
    joined.flags[differ] |= Flag.CONFLICT.value
    return joined
