"""What the corrector sees of each missing hour: the local estimates, the gap's edges, the other variables.

Nearly all of it is in units of the local estimates' own error, so that it means the same at any station.
"""

from dataclasses import dataclass

import numpy as np

from opsd.pipelines.stations.filling import estimates
from opsd.pipelines.stations.filling.record import (
    CONTEXT_HOURS,
    Floats,
    Gap,
    Indices,
    Record,
    mean_diurnal_course,
    straight_line,
)
from opsd.pipelines.stations.variables import TARGETS, VARIABLES

# Raise this when a column changes: weights are valid for one version only.
VERSION = 1
COLUMNS = 226
PROPOSALS = 20
_EDGE_HOURS = 3
_AIR, _HUMIDITY, _SOIL_WATER = (TARGETS.index(name) for name in ("Ta", "RH", "SWC"))


@dataclass(frozen=True)
class Features:
    """A row for each hour. The fill is `base + scale * correction`."""

    base: Floats
    scale: Floats
    # The first PROPOSALS columns are corrections that the network may adopt in part.
    columns: Floats


@dataclass(frozen=True)
class _Side:
    """The measured hours on one side of a gap, nearest first. At an open end, `present` is 0."""

    known: Indices
    present: float
    distance: Floats


def _sides(values: Floats, gap: Gap, hours: Indices) -> list[_Side]:
    known = np.flatnonzero(~np.isnan(values))
    before, after = known[known < gap.start][::-1], known[known >= gap.stop]
    return [
        _Side(np.take(near, np.arange(72), mode="clip"), 1, np.abs(hours - near[0]))
        if len(near)
        else _Side(np.resize(known, 72), 0, np.full(len(hours), CONTEXT_HOURS))
        for near in (before, after)
    ]


def _edge_proposals(side: _Side, fits: list[estimates.Estimate], hours: Indices) -> list[Floats]:
    """Anomalies that may carry into the gap: the edge's, its trend, the same hour's on the nearest day."""
    alone, driven = fits[0].residual, fits[-1].residual
    edge, behind = side.known[:2]
    day_away = hours + 24 * np.sign(edge - hours) * np.ceil(side.distance / 24).astype(int)
    day_away = day_away.clip(0, len(alone) - 1)
    proposals = [
        driven[edge] / np.sqrt(side.distance),
        (driven[edge] - driven[behind]) * np.ones(len(hours)),
        (alone[edge] - alone[behind]) * np.ones(len(hours)),
        driven[day_away] - driven[side.known[:24]].mean(),
    ]
    return [side.present * proposal for proposal in proposals]


def _edge_context(side: _Side, around: estimates.Surroundings, target: int, residual: Floats) -> list[float]:
    """The weather just outside the gap, in units of the target's spread."""
    anomaly, spread, day = around.anomaly[target], around.spread[target], side.known[:24]
    cycle = around.course[target, day % 24] - around.course[target].mean()
    edge = side.known[0]
    context = [
        1,
        *anomaly[side.known[[0, 1, 2, 5]]],
        anomaly[day].mean(),
        anomaly[side.known].mean(),
        anomaly[day].std(),
        # How much stronger than usual the daily cycle was: clear days follow each other.
        spread * (anomaly[day] - anomaly[day].mean()) @ cycle / (cycle @ cycle + spread**2),
        *(np.log(np.abs(np.diff(residual[side.known[:n]])).mean() / spread + 0.01) for n in (4, 24)),
        np.log1p(abs(side.known[_EDGE_HOURS] - edge) / _EDGE_HOURS),
        cycle[0] / spread,
        around.sun[edge],
        (around.channels[target, edge] - estimates.USUAL[target]) / estimates.SPREAD[target],
    ]
    return [side.present * value for value in context]


def _other_variables(around: estimates.Surroundings, sides: list[_Side], hours: Indices) -> Floats:
    """Each channel's anomaly at the hour and at the edges. A missing one has faded towards zero."""
    anomaly, values = around.anomaly, around.channels[:, hours]
    edges = [side.present * anomaly[:, side.known[:1]] for side in sides]
    nearness = sides[1].distance / (sides[0].distance + sides[1].distance)
    measured, now = ~np.isnan(values), anomaly[:, hours]
    level = np.nan_to_num((values - estimates.USUAL[:, None]) / estimates.SPREAD[:, None])
    trends = [s.present * (e - anomaly[:, s.known[3:4]]) for s, e in zip(sides, edges, strict=True)]
    blocks = [
        measured,
        level,
        now * measured,
        2 * (now - nearness * edges[0] - (1 - nearness) * edges[1]),
        2 * (anomaly[:, hours + 1] - anomaly[:, hours - 1]),
        4 * (2 * now - anomaly[:, hours + 1] - anomaly[:, hours - 1]),
        *edges,
        *trends,
    ]
    return np.vstack([np.broadcast_to(block, now.shape) for block in blocks])


def _constant_vapour(around: estimates.Surroundings, gap: Gap, hours: Indices, base: Floats) -> Floats:
    """Temperature from humidity, or the reverse, if the air's water changes steadily across the gap."""
    air, log_humidity = around.channels[_AIR], np.log(np.maximum(around.channels[_HUMIDITY], 1))
    # Saturation pressure grows by about 6.7 % a degree.
    log_vapour = log_humidity + 0.067 * air
    if gap.target not in (_AIR, _HUMIDITY) or np.isnan(log_vapour).all():
        return base
    bridged = straight_line(log_vapour, hours)
    if gap.target == _AIR:
        value = (bridged - log_humidity[hours]) / 0.067
    else:
        value = np.minimum(np.exp(bridged - 0.067 * air[hours]), 100)
    return np.where(np.isnan(value), base, value)


def describe(window: Record, gap: Gap, hours: Indices) -> Features:
    """The features of some `hours` of a gap, in the window that `Record.window` gave."""
    target, values = gap.target, window.values[gap.target]
    around = estimates.surroundings(window, gap)
    used = estimates.drivers(around, gap)
    alone, levels, changes = fits = estimates.estimates(around, target, used, hours)
    line, spread = straight_line(values, hours), around.spread[target]
    # Where the drivers fail too, only the target's own record counts.
    lacking = np.isnan(around.channels[used][:, hours]).sum(axis=0) / max(len(used), 1)
    driven = (levels.value + changes.value) / 2
    base = line if target == _SOIL_WATER else driven + lacking**2 * (alone.value - driven)
    scale = np.sqrt(levels.sigma * changes.sigma) ** (1 - lacking) * alone.sigma**lacking

    sides = _sides(values, gap, hours)
    cycle = around.course[target, hours % 24] - around.course[target].mean()
    bend = around.course[target, np.arange(len(values)) % 24] + 0 * values
    rivals = [alone.value, levels.value, changes.value, line, _constant_vapour(around, gap, hours, base)]
    distant = [mean_diurnal_course(values, hours), alone.regression, levels.regression]
    limits = VARIABLES[TARGETS[target]]
    proposals = [
        *(rival - base for rival in rivals),
        *((rival - base) * scale / np.hypot(scale, spread) for rival in distant),
        alone.regression - straight_line(bend, hours),
        cycle * scale / np.hypot(scale, cycle.std()),
        base.clip(limits.low, limits.high) - base,
        changes.value - changes.regression,
        *(proposal for side in sides for proposal in _edge_proposals(side, fits, hours)),
    ]

    clock = np.arange(len(values)) % 24
    unrest = np.bincount(clock, around.weights * changes.residual**2, 24)
    unrest = np.sqrt((unrest + 1e-9) / (unrest.mean() + 1e-9))
    hour_angle, season = around.hour_angle[hours], around.season[hours]
    hemisphere = np.copysign(1, window.latitude)
    hourly = [
        *(np.log(fit.sigma / spread) for fit in fits),
        np.log(scale / estimates.SPREAD[target]) + 2,
        *(np.log(side.distance) - 2 for side in sides),
        *(3 / side.distance for side in sides),
        *(unrest[(hours + step) % 24] - 1 for step in (-1, 0, 1)),
        *(2 * around.sun[hours + step].clip(0) for step in (-1, 0, 1)),
        *(wave(k * hour_angle) for wave in (np.sin, np.cos) for k in (1, 2)),
        hemisphere * np.sin(season),
        hemisphere * np.cos(season),
        around.sun[hours],
        lacking,
        cycle / spread,
        (base - alone.regression) / spread,
        (base - estimates.USUAL[target]) / estimates.SPREAD[target],
        *(np.exp(-np.abs(base - limit) / scale / 2) for limit in (limits.low, limits.high)),
    ]
    constant = [
        *(2.0 * (np.arange(len(TARGETS)) == target)),
        len(used) / 4,
        np.log(around.weights.sum() / CONTEXT_HOURS),
        np.log(spread / estimates.SPREAD[target]) + 1,
        *(x for side in sides for x in _edge_context(side, around, target, changes.residual)),
    ]
    columns = [
        np.array(proposals) / scale,
        hourly,
        np.repeat(np.array(constant)[:, None], len(hours), axis=1),
        _other_variables(around, sides, hours),
    ]
    return Features(base, scale, np.vstack(columns, dtype=np.float32).T.clip(-100, 100))
