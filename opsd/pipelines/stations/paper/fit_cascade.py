"""Fit the paper's cascade: rank and choose drivers by out-of-bag error, then learn each variable in turn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.ensemble import RandomForestRegressor

from opsd.contract.training import TrainingJob
from opsd.errors import OpsdError
from opsd.pipelines.stations.filling.calibration import Calibration, Trials
from opsd.pipelines.stations.filling.record import NAMES, Floats, Indices, Record
from opsd.pipelines.stations.paper.cascade import Cascade, Learner, Series, Stage, prefilled
from opsd.pipelines.stations.training.artificial_gaps import exercises, join, trials_of
from opsd.pipelines.stations.training.history import History
from opsd.pipelines.stations.training.options import Options
from opsd.pipelines.stations.variables import TARGETS

# A variable that was measured less often would be mostly pre-fill.
_MIN_SHARE = 0.2


@dataclass(frozen=True)
class Selection:
    # Best first: the rise in out-of-bag RMSE when a driver is shuffled.
    importance: dict[str, float]
    # The out-of-bag RMSE with the best one, the best two, and so on.
    errors: list[float]

    @property
    def chosen(self) -> list[str]:
        return list(self.importance)[: int(np.argmin(self.errors)) + 1]


def only_station(stations: Sequence[History]) -> History:
    if len(stations) > 1:
        raise OpsdError("the Transformer-CNN is fitted to one station at a time; give --station")
    return stations[0]


def _usable(record: Record) -> list[str]:
    counts = (~np.isnan(record.values)).sum(axis=1)
    return [name for name, count in zip(NAMES, counts, strict=True) if count > _MIN_SHARE * counts.max()]


def can_cascade(record: Record) -> bool:
    names = _usable(record)
    return len(names) > 1 and names[0] in TARGETS


def some_rows(target: Floats, limit: int, seed: int) -> Indices:
    """At most `limit` of the hours at which the target is known."""
    return np.random.default_rng(seed).permutation(np.flatnonzero(~np.isnan(target)))[:limit]


def _out_of_bag_error(forest: RandomForestRegressor, drivers: Floats, target: Floats) -> float:
    sums, counts = np.zeros((2, len(target)))
    for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.bincount(drawn, minlength=len(target)) == 0
        sums[unseen] += tree.predict(np.ascontiguousarray(drivers[unseen]), check_input=False)
        counts += unseen
    return float(np.sqrt(np.mean((sums / counts.clip(1) - target)[counts > 0] ** 2)))


def _select(task: tuple[list[str], Floats, Floats, int, int]) -> Selection:
    names, drivers, target, trees, seed = task

    def grow(chosen: Floats) -> RandomForestRegressor:
        # With fewer than three to choose from, splits would be random, and a second driver would never pay.
        tried = max(min(chosen.shape[1], 3), chosen.shape[1] // 2)
        forest = RandomForestRegressor(trees, max_features=tried, min_samples_leaf=3, random_state=seed)
        return forest.fit(chosen, target)

    forest = grow(drivers)
    intact = _out_of_bag_error(forest, drivers, target)
    shuffled, columns = np.random.default_rng(seed).permutation(drivers), np.arange(len(names))
    rises = [_out_of_bag_error(forest, np.where(columns == k, shuffled, drivers), target) for k in columns]
    order = np.argsort(rises)[::-1]
    best = (drivers[:, order[: count + 1]] for count in columns)
    errors = [_out_of_bag_error(grow(chosen), chosen, target) for chosen in best]
    return Selection({names[k]: rises[k] - intact for k in order}, errors)


def select_drivers(record: Record, options: Options, job: TrainingJob) -> dict[str, Selection]:
    if not can_cascade(record):
        raise OpsdError("the paper's method needs a variable to fill and another to drive it")
    names, table = _usable(record), prefilled(record, np.arange(len(record)))
    targets = [name for name in TARGETS if name in names]
    tasks = []
    for name in targets:
        others, target = [other for other in names if other != name], record.values[NAMES.index(name)]
        rows = some_rows(target, options.rows // 7, job.seed)
        drivers = table[[NAMES.index(other) for other in others]].T[rows]
        tasks.append((others, drivers, target[rows], options.trees // 2, job.seed))
    selections = {}
    for name, selection in zip(targets, job.map(_select, tasks), strict=True):
        selections[name] = selection
        job.progress("ranking drivers", len(selections), len(targets))
    return selections


def fit_cascade(
    station: History, drivers: Mapping[str, Sequence[str]], learn: Learner, job: TrainingJob
) -> Cascade:
    """`drivers` names each target's inputs, in the order of the cascade."""
    measured = np.ma.masked_invalid(station.training.values.astype(float))
    stages: dict[str, Stage] = {}
    cascade = Cascade(stages, measured.mean(axis=1).filled(0), measured.std(axis=1).filled(1).clip(1e-3))
    hours = np.arange(len(station.training))
    parts = [(station.training, hours), (station.known, hours[station.validating])]
    tables = [prefilled(record, hours) for record, hours in parts]
    for name, inputs in drivers.items():
        row = NAMES.index(name)
        targets = [
            (record.values[row, hours] - cascade.mean[row]) / cascade.spread[row] for record, hours in parts
        ]
        training, validation = (
            Series(cascade.standardise(table, inputs), target.astype(np.float32))
            for table, target in zip(tables, targets, strict=True)
        )
        stages[name] = Stage(inputs, learn(training, validation))
        for table, target in zip(tables, targets, strict=True):
            cascade.complete(name, table, np.isnan(target))
        job.progress("fitting the cascade", len(stages), len(drivers))
    return cascade


def calibrate(cascade: Cascade, station: History, options: Options, job: TrainingJob) -> Calibration:
    """The paper gives no uncertainty, so the intervals are its errors on artificial validation gaps."""
    trials, answers = [], []
    drawn = exercises(station.known, station.validating, options.validation_gaps, [job.seed], thinning=0)
    for number, exercise in enumerate(drawn):
        answer = np.array(next(cascade.estimate(exercise.window, [exercise.gap])))
        if not np.isnan(answer).any():
            trials.append(trials_of(exercise, number))
            answers.append(answer[:, exercise.hours - exercise.gap.start])
    if not trials:
        raise OpsdError("the validation months hold too few measurements; give a longer range")
    value, sigma = np.hstack(answers)
    return Calibration.fit(Trials(**join(trials)), value, sigma, blend=False)
