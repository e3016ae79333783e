"""One period's samples as an estimator sees them under one set of options."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.model.interface import batches
from opsd.pipelines.tropopause.model.options import Options
from opsd.pipelines.tropopause.model.samples import Stack
from opsd.pipelines.tropopause.model.site_model import SiteModel
from opsd.pipelines.tropopause.model.statistics import Statistics, feature_names


@dataclass(frozen=True)
class Examples:
    stack: Stack
    # The bundled model's prediction of each scene. It is frozen, so once is enough for every epoch.
    first_guess: Floats | None
    statistics: Statistics
    options: Options

    def __len__(self) -> int:
        return len(self.stack)

    @property
    def feature_count(self) -> int:
        return len(feature_names(self.stack.imagery.channels, self.options))

    def features(self, scenes: Any) -> Floats:
        return self.statistics.features(self.stack.imagery[scenes], self._guess(scenes), self.options)

    def targets(self, scenes: Any) -> Floats:
        return self.statistics.targets(self.stack.pressure[scenes], self._guess(scenes))

    def predicted_by(self, model: SiteModel) -> Floats:
        parts = batches(len(self), 16)
        return np.concatenate([model.correct(self.stack.imagery[p], self._guess(p)) for p in parts], axis=1)

    def _guess(self, scenes: Any) -> Floats | None:
        return None if self.first_guess is None else self.first_guess[:, scenes]
