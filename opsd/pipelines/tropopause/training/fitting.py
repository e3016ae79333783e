"""Fitting one model: trials that decide its additions, the fit itself, and calibration."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from opsd.contract.training import TrainingJob
from opsd.digests import fingerprint
from opsd.learning.scores import Z90
from opsd.pipelines.tropopause.fields import Floats, meridional_gradient
from opsd.pipelines.tropopause.model.interface import batches, predict_all
from opsd.pipelines.tropopause.model.options import ADDITIONS, Options
from opsd.pipelines.tropopause.model.samples import Stack
from opsd.pipelines.tropopause.model.site_model import Estimator, SiteModel
from opsd.pipelines.tropopause.model.statistics import Statistics
from opsd.pipelines.tropopause.training.examples import Examples
from opsd.registry.bundle import BUNDLED, open_bundle

if TYPE_CHECKING:
    from opsd.pipelines.tropopause.pretrained.model import PretrainedModel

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

    def fit(self, options: Options, stage: str) -> SiteModel:
        """A model whose uncertainty is not yet calibrated."""
        grow = self._forest if options.model == "random_forest" else self._network
        return SiteModel(
            options,
            self.train.imagery.channels,
            self.train.label,
            self.statistics,
            grow(options, stage),
            spread=np.ones(self.train.imagery.grid.shape, np.float32),
            learned_uncertainty=bool(options.learned_uncertainty),
            pretrained=self._pretrained if options.pretrained else None,
        )

    def calibrate(self, model: SiteModel) -> tuple[SiteModel, dict[str, float]]:
        """Scale the uncertainty to cover 90 % of validation errors, and give each kind's interval score."""
        from scipy.ndimage import gaussian_filter

        pressure, own = self._predict_validation(model)
        errors = np.maximum(np.abs(pressure - self.validation.pressure), _LEAST_ERROR_HPA)
        usual = np.nan_to_num(errors, nan=np.nanmean(errors)).mean(axis=0)
        kinds = {"fixed": (gaussian_filter(usual, 2), np.ones_like(own))}
        if model.learned_uncertainty:
            kinds["learned"] = model.spread, own
        spreads, interval_scores = {}, {}
        for kind, (spread, factor) in kinds.items():
            spreads[kind] = spread * float(np.nanquantile(errors / (spread * factor), 0.9)) / Z90
            interval_scores[kind] = _interval_score(errors, Z90 * spreads[kind] * factor)
        forced = model.options.learned_uncertainty is True
        kind = "learned" if forced else min(interval_scores, key=interval_scores.__getitem__)
        return replace(model, spread=spreads[kind], learned_uncertainty=kind == "learned"), interval_scores

    def _trial(self, options: Options, addition: str) -> Trial:
        short = {"epochs": min(options.trial_epochs, options.epochs), "learned_uncertainty": False}
        model = self.fit(options.model_copy(update=short), f"trial: {addition}")
        errors = self._predict_validation(model)[0] - self.validation.pressure
        mae, gradient_mae = (float(np.nanmean(np.abs(e))) for e in (errors, meridional_gradient(errors)))
        return Trial(addition, mae, gradient_mae, kept=True)

    def _network(self, options: Options, stage: str) -> Estimator:
        from opsd.pipelines.tropopause.training.fit_network import fit_network

        train, validation = self._examples(options)
        # Other data, options or seed never resume from this checkpoint.
        recipe = (
            self._digest,
            train.first_guess,
            self.job.seed,
            options.model_dump(exclude={"rivals", "hour"}),
        )
        self.job.work_dir.mkdir(parents=True, exist_ok=True)
        checkpoint = self.job.work_dir / f"{fingerprint(*recipe)}.checkpoint"
        return fit_network(train, validation, self.job.seed, checkpoint, partial(self.job.progress, stage))

    def _forest(self, options: Options, stage: str) -> Estimator:
        from opsd.pipelines.tropopause.model.random_forest import grow_forest

        self.job.progress(stage, 0, 1)
        random = np.random.default_rng(self.job.seed)
        train, _ = self._examples(options)
        share = _FOREST_CELLS / self.train.pressure.size
        cells, targets = [], []
        for part in batches(len(train)):
            target = train.targets(part)
            drawn = ~np.isnan(target) & (random.random(target.shape) < share)
            cells.append(np.moveaxis(train.features(part), 1, -1)[drawn])
            targets.append(target[drawn])
        forest = grow_forest(np.concatenate(cells), np.concatenate(targets), options.trees, self.job.seed)
        self.job.progress(stage, 1, 1)
        return forest

    def _examples(self, options: Options) -> list[Examples]:
        """Those for training, and those for validation."""
        guesses = self._first_guesses if options.pretrained else [None, None]
        pairs = zip((self.train, self.validation), guesses, strict=True)
        return [Examples(stack, guess, self.statistics, options) for stack, guess in pairs]

    def _predict_validation(self, model: SiteModel) -> Floats:
        _, validation = self._examples(model.options)
        return validation.predicted_by(model)

    @cached_property
    def _pretrained(self) -> "PretrainedModel":
        from opsd.pipelines.tropopause.pretrained.model import PretrainedModel

        bundle = open_bundle(BUNDLED / "tropopause")
        bundle.verify()
        return PretrainedModel.load(bundle.path, bundle.manifest.details)

    @cached_property
    def _first_guesses(self) -> list[Floats | None]:
        return [predict_all(self._pretrained, stack.imagery) for stack in (self.train, self.validation)]

    @cached_property
    def _digest(self) -> str:
        arrays = [(s.imagery.times, s.imagery.brightness, s.pressure) for s in (self.train, self.validation)]
        return fingerprint(*arrays)


def _interval_score(errors: Floats, half_width: Floats) -> float:
    """Winkler's score of a 90 % interval, in hPa: its width, and 20 times any miss."""
    return float(np.nanmean(2 * half_width + 20 * np.maximum(errors - half_width, 0)))
