"""Fitting one model: trials that decide its additions, the fit itself, and calibration."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from opsd.contract.training import TrainingJob
from opsd.pipelines.tropopause.fields import GRID, Floats, meridional_gradient
from opsd.pipelines.tropopause.model.estimator import INTERVAL_90, Estimator, Model
from opsd.pipelines.tropopause.model.options import ADDITIONS, Options
from opsd.pipelines.tropopause.model.samples import Stack, batches
from opsd.pipelines.tropopause.model.statistics import Statistics

_FOREST_CELLS = 500_000
_LEAST_ERROR_HPA = 0.01


@dataclass(frozen=True)
class Trial:
    """Validation errors of a short fit with one more addition than the best before it."""

    addition: str
    mae: float
    gradient_mae: float
    kept: bool


@dataclass(frozen=True)
class Fitter:
    """Fits any number of models to the same two periods."""

    train: Stack
    validation: Stack
    job: TrainingJob

    @cached_property
    def statistics(self) -> Statistics:
        return Statistics.of(self.train)

    def decide(self, options: Options) -> tuple[Options, list[Trial]]:
        """Try each "auto" addition in turn, and keep it if it lowers MAE times gradient MAE."""
        if options.model == "random_forest":
            options = options.model_copy(update={"gradient_loss": False, "learned_uncertainty": False})
        undecided = [name for name in ADDITIONS if getattr(options, name) == "auto"]
        options = options.model_copy(update=dict.fromkeys(undecided, False))
        if not undecided:
            return options, []
        best = self._trial(options, "none")
        trials = [best]
        for name in undecided:
            candidate = options.model_copy(update={name: True})
            trial = self._trial(candidate, name)
            if trial.mae * trial.gradient_mae < best.mae * best.gradient_mae:
                options, best = candidate, trial
            trials.append(replace(trial, kept=best is trial))
        return options, trials

    def fit(self, options: Options, stage: str) -> Model:
        """A model whose uncertainty is not yet calibrated."""
        estimator = (
            self._forest(options, stage) if options.model == "random_forest" else self._net(options, stage)
        )
        spread, learned = np.ones(GRID.shape, np.float32), bool(options.learned_uncertainty)
        return Model(
            options, self.train.channels, self.train.label, self.statistics, estimator, spread, learned
        )

    def calibrate(self, model: Model) -> tuple[Model, dict[str, float]]:
        """Scale the uncertainty to cover 90 % of validation errors, and give each kind's interval score."""
        from scipy.ndimage import gaussian_filter

        pressure, own = model.predict_stack(self.validation)
        errors = np.maximum(np.abs(pressure - self.validation.pressure), _LEAST_ERROR_HPA)
        usual = np.nan_to_num(errors, nan=np.nanmean(errors)).mean(axis=0)
        kinds = {"fixed": (gaussian_filter(usual, 2), np.ones_like(own))}
        if model.learned_uncertainty:
            kinds["learned"] = model.spread, own
        spreads, interval_scores = {}, {}
        for kind, (spread, factor) in kinds.items():
            spreads[kind] = spread * float(np.nanquantile(errors / (spread * factor), 0.9)) / INTERVAL_90
            interval_scores[kind] = _interval_score(errors, INTERVAL_90 * spreads[kind] * factor)
        forced = model.options.learned_uncertainty is True
        kind = "learned" if forced else min(interval_scores, key=interval_scores.__getitem__)
        return replace(model, spread=spreads[kind], learned_uncertainty=kind == "learned"), interval_scores

    def _trial(self, options: Options, addition: str) -> Trial:
        short = {"epochs": min(options.trial_epochs, options.epochs), "learned_uncertainty": False}
        model = self.fit(options.model_copy(update=short), f"trial: {addition}")
        errors = model.predict_stack(self.validation)[0] - self.validation.pressure
        mae, gradient_mae = (float(np.nanmean(np.abs(e))) for e in (errors, meridional_gradient(errors)))
        return Trial(addition, mae, gradient_mae, kept=True)

    def _net(self, options: Options, stage: str) -> Estimator:
        from opsd.pipelines.tropopause.training.fit_network import Descent

        # Other data, options or seed never resume from this checkpoint.
        recipe = f"{self._digest}{self.job.seed}{options.model_dump(exclude={'rivals', 'hour'})}"
        self.job.work_dir.mkdir(parents=True, exist_ok=True)
        checkpoint = self.job.work_dir / f"{hashlib.sha256(recipe.encode()).hexdigest()[:16]}.checkpoint"
        descent = Descent(self.train, self.statistics, options, self.job.seed)
        return descent.run(self.validation, checkpoint, partial(self.job.progress, stage))

    def _forest(self, options: Options, stage: str) -> Estimator:
        from opsd.pipelines.tropopause.model.random_forest import grow_forest

        self.job.progress(stage, 0, 1)
        random, train = np.random.default_rng(self.job.seed), self.train
        cells, targets = [], []
        for part in batches(len(train)):
            features = self.statistics.features(train.brightness[part], train.times[part], options)
            target = self.statistics.targets(train.pressure[part])
            drawn = ~np.isnan(target) & (random.random(target.shape) < _FOREST_CELLS / train.pressure.size)
            cells.append(np.moveaxis(features, 1, -1)[drawn])
            targets.append(target[drawn])
        forest = grow_forest(np.concatenate(cells), np.concatenate(targets), options.trees, self.job.seed)
        self.job.progress(stage, 1, 1)
        return forest

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for stack in (self.train, self.validation):
            for array in (stack.times.view(np.int64), stack.brightness, stack.pressure):
                digest.update(array.data)
        return digest.hexdigest()


def _interval_score(errors: Floats, half_width: Floats) -> float:
    """Winkler's score of a 90 % interval, in hPa: its width, and 20 times any miss."""
    return float(np.nanmean(2 * half_width + 20 * np.maximum(errors - half_width, 0)))
