"""The paper's eight models, each in the same cascade, for comparison. Serving never imports this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVR

from opsd.contract.training import TrainingJob
from opsd.pipelines.stations.filling.filler import Filler
from opsd.pipelines.stations.paper.cascade import Learner, Predictor, Series
from opsd.pipelines.stations.paper.fit_cascade import fit_cascade, some_rows
from opsd.pipelines.stations.training.history import History
from opsd.pipelines.stations.training.options import Options


def _regressor(name: str, options: Options, seed: int) -> Any:
    if name == "XGBoost":
        from xgboost import XGBRegressor

        return XGBRegressor(n_estimators=3 * options.trees, learning_rate=0.1, n_jobs=1, random_state=seed)
    if name == "RF":
        return RandomForestRegressor(options.trees, random_state=seed)
    return SVR() if name == "SVR" else KNeighborsRegressor(10, weights="distance", algorithm="kd_tree")


def _fit_hour_by_hour(name: str, options: Options, seed: int, training: Series, _: Series) -> Predictor:
    # SVR's cost grows with the square of its rows.
    rows = some_rows(training.target, options.rows // 7 if name == "SVR" else options.rows, seed)
    return _regressor(name, options, seed).fit(training.drivers[rows], training.target[rows]).predict


def learner(name: str, options: Options, seed: int) -> Learner:
    if name in ("SVR", "KNN", "XGBoost", "RF"):
        return partial(_fit_hour_by_hour, name, options, seed)
    from opsd.pipelines.stations.paper.sequence import train_network

    return partial(train_network, name, options, seed)


def fit_rivals(
    station: History, drivers: Mapping[str, Sequence[str]], options: Options, job: TrainingJob
) -> Iterator[tuple[str, Filler]]:
    """One at a time, since forests are large. XGBoost takes part only if its extra is installed."""
    names = [name for name in options.rival_names if name != "XGBoost" or find_spec("xgboost")]
    quiet = replace(job, progress=lambda stage, done, total: None)
    for done, name in enumerate(names, 1):
        yield name, Filler(fit_cascade(station, drivers, learner(name, options, job.seed), quiet))
        job.progress("comparing with the paper's models", done, len(names))
