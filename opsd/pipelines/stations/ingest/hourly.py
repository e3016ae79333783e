"""From rows of any step to hourly values in UTC."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from opsd.pipelines.stations.ingest.columns import Choice, choose_columns
from opsd.pipelines.stations.ingest.rows import Rows, precedence, strays
from opsd.pipelines.stations.ingest.samples import read_samples
from opsd.pipelines.stations.settings import StationSettings
from opsd.pipelines.stations.variables import RADIATION, VARIABLES, Flag

HOUR = 3600
# Clocks jitter, so this much of a row, or of an hour's sum, counts as the whole.
_WHOLE = 0.95
_NEIGHBOURS = 6
Floats = NDArray[np.float64]


@dataclass
class Series:
    """One variable's hours. `observed` keeps what `flags` rejects."""

    observed: Floats
    flags: NDArray[np.int16]
    # The hours in which the column's table has rows, with or without values.
    logged: NDArray[np.bool_]
    columns: list[str]
    problems: list[str]

    @property
    def accepted(self) -> Floats:
        return np.where(self.flags & ~int(Flag.CONFLICT), np.nan, self.observed)


def utc_stamps(rows: Rows, settings: StationSettings) -> NDArray[np.int64]:
    stated = rows.layout.utc_offset
    return rows.stamps - (settings.offset_seconds if stated is None else stated)


def stamp_kind(rows: Rows, settings: StationSettings) -> str:
    return "both" if rows.layout.stamps == "both" else settings.stamps or rows.layout.stamps


def row_steps(stamps: NDArray[np.int64]) -> Floats:
    """How long each end-stamped row lasted: the time since the row before, unless rows are missing there.

    Rows are missing where that time is longer than the step after the row, and is not the step before it.
    """
    since = np.r_[np.nan, np.diff(stamps)]
    padding = np.full(_NEIGHBOURS, np.nan)
    shortest = np.fmin.reduce(sliding_window_view(np.r_[padding, since, padding], _NEIGHBOURS), axis=1)
    before, after = shortest[: len(since)], shortest[_NEIGHBOURS + 1 :]
    usual = np.where(after * _WHOLE <= HOUR, after, before)
    before, after = (np.where(side * _WHOLE <= HOUR, side, np.nan) for side in (before, after))
    is_too_long = (since * _WHOLE > np.fmax(before, after)) | (since * _WHOLE > after) & (
        since < before * _WHOLE
    )
    return np.where(np.isnan(since) | is_too_long, usual, since)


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
        usable = (steps * _WHOLE <= HOUR) & ~strays(stamps)
        steps = np.where(usable, steps, 1)
        ends = stamps - start + steps * {"start": 1, "middle": 0.5}.get(kind, 0)
        last = np.ceil(ends / HOUR).astype(np.int64) - 1
        share = np.ones(len(ends)) if kind == "instant" else (ends - last * HOUR) / steps
        share = np.select([share >= _WHOLE, share <= 1 - _WHOLE], [1, 0], share)
        # A row is cut into the parts that lie in its last hour and in the one before.
        hour, share = np.r_[last, last - 1], np.r_[share, 1 - share]
        kept = np.flatnonzero(np.tile(usable, 2) & (share > 0) & (hour >= 0) & (hour < hours))
        self.hours, self.count = hours, len(stamps)
        self.row, self.hour, self.share = kept % len(stamps), hour[kept], share[kept]
        self.weight = self.share * steps[self.row] / HOUR
        self.logged = self.total(self.weight) > 0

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
    sensors: dict[str, dict[Any, dict[int, Choice]]] = {}
    for number, rows in enumerate(blocks):
        for variable, choice in choose_columns(rows.layout, settings).items():
            key = choice.rank, rows.layout.table, stamp_kind(rows, settings)
            sensors.setdefault(variable, {}).setdefault(key, {})[number] = choice
    timings: dict[tuple[int, ...], _Timing] = {}
    result: dict[str, Series] = {}
    for variable, groups in sensors.items():
        ranked: dict[Any, Series] = {}
        for key, choices in sorted(groups.items()):
            members, own = tuple(choices), [blocks[number] for number in choices]
            if members not in timings:
                timings[members] = _Timing(own, start, hours, settings)
            series = _average(variable, own, list(choices.values()), timings[members], settings)
            ranked[key[0]] = _same_sensor(ranked[key[0]], series, variable) if key[0] in ranked else series
        result[variable], *others = ranked.values()
        for other in others:
            # Another sensor stands in only while the first is not in any file, never while it is merely dead.
            result[variable] = _overlay(result[variable], other, ~result[variable].logged)
    if all(name in result for name in RADIATION):
        net = _net_radiation(result)
        result["Rn"] = _overlay(result["Rn"], net, ~result["Rn"].logged) if "Rn" in result else net
    return {name: series for name, series in result.items() if series.logged.any()}


def _average(
    variable: str,
    blocks: Sequence[Rows],
    choices: Sequence[Choice],
    timing: _Timing,
    settings: StationSettings,
) -> Series:
    converted = [read_samples(r, variable, c, settings) for r, c in zip(blocks, choices, strict=True)]
    samples = np.concatenate([own.values for own in converted])
    wrong_unit = np.concatenate([own.wrong_unit for own in converted])
    low, high = VARIABLES[variable].accepted
    sound = (samples >= low) & (samples <= high) & ~wrong_unit
    winner, conflict = timing.resolve(samples, sound)
    parts = winner[timing.row]
    samples, sound, wrong_unit = samples[parts], sound[parts], wrong_unit[parts]
    present = np.isfinite(samples)

    def is_enough(used: NDArray[np.bool_]) -> NDArray[np.bool_]:
        covered = timing.total(timing.weight * used)
        return (
            np.abs(covered - 1) <= 1 - _WHOLE
            if variable == "Prec"
            else covered >= settings.min_coverage - 1e-9
        )

    enough = is_enough(sound)
    observed = _combine(variable, samples, np.where(enough[timing.hour], sound, present), timing)
    flags = np.zeros(timing.hours, np.int16)
    for flag, hit in (
        (Flag.CONFLICT, timing.total(conflict[timing.row]) > 0),
        (Flag.WRONG_UNIT, ~enough & (timing.total(present & wrong_unit) > 0)),
        (Flag.OUT_OF_RANGE, ~enough & (timing.total(present & ~sound & ~wrong_unit) > 0)),
        (Flag.OUT_OF_RANGE, enough & (observed > high + 1e-6)),
        (Flag.TOO_FEW_SAMPLES, ~is_enough(present) & np.isfinite(observed)),
    ):
        flags[hit] |= flag.value
    return Series(
        observed, flags, timing.logged, [choices[0].name], [own.problem for own in converted if own.problem]
    )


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


def _overlay(first: Series, second: Series, where: NDArray[np.bool_]) -> Series:
    where = where & second.logged
    if not where.any():
        return first
    observed, flags = (
        np.where(where, second.observed, first.observed),
        np.where(where, second.flags, first.flags),
    )
    columns = list(dict.fromkeys(first.columns + second.columns))
    return Series(observed, flags, first.logged | where, columns, first.problems + second.problems)


def _same_sensor(first: Series, second: Series, variable: str) -> Series:
    """One column in two tables, such as a logger's minutes and its half-hours."""
    limits = VARIABLES[variable]
    differ = np.abs(first.accepted - second.accepted) > (limits.high - limits.low) / 1000
    joined = _overlay(
        first, second, np.isnan(first.observed) | np.isnan(first.accepted) & ~np.isnan(second.accepted)
    )
    joined.flags[differ] |= Flag.CONFLICT.value
    return joined


def _net_radiation(series: dict[str, Series]) -> Series:
    parts = [series[name] for name in RADIATION]
    observed = np.sum([sign * series[name].observed for name, sign in RADIATION.items()], axis=0)
    flags = np.bitwise_or.reduce([part.flags for part in parts]) * np.isfinite(observed)
    flags[(observed < VARIABLES["Rn"].low) | (observed > VARIABLES["Rn"].high)] |= Flag.OUT_OF_RANGE.value
    formula = "{} - {} + {} - {}".format(*(part.columns[0] for part in parts))
    logged = np.logical_and.reduce([part.logged for part in parts])
    return Series(
        observed, flags, logged, [formula], [problem for part in parts for problem in part.problems]
    )
