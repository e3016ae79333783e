"""A site's own model: any of the paper's four with its statistics, as a rule on top of the bundled one."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self

import numpy as np
from safetensors.numpy import load, save

from opsd.pipelines.tropopause.fields import Floats, Mask
from opsd.pipelines.tropopause.model.interface import Imagery, Times
from opsd.pipelines.tropopause.model.options import NAMES, Options
from opsd.pipelines.tropopause.model.statistics import Statistics, feature_names, terrain_names
from opsd.science.grids import Grid

if TYPE_CHECKING:
    from opsd.pipelines.tropopause.pretrained.model import PretrainedModel

_ARRAYS = "statistics.safetensors"


class Estimator(Protocol):
    def estimate(self, features: Floats) -> tuple[Floats, Floats]:
        """Scaled pressure, and the logarithm of its expected error up to a constant."""

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class SiteModel:
    # With every "auto" decided.
    options: Options
    channels: tuple[str, ...]
    label: str
    statistics: Statistics
    estimator: Estimator
    # (lat, lon): the uncertainty in hPa, or what turns the estimator's own into it.
    spread: Floats
    learned_uncertainty: bool
    # If there is one, its estimate is the first guess, which `estimator` takes as input and corrects.
    pretrained: "PretrainedModel | None"

    @property
    def method(self) -> str:
        return NAMES[self.options.model]

    @property
    def features(self) -> tuple[str, ...]:
        return feature_names(self.channels, self.options)

    @property
    def terrain_inputs(self) -> tuple[str, ...]:
        return terrain_names(self.options)

    def channels_of(self, satellite: str) -> tuple[str, ...]:
        return self.channels

    def predict(self, imagery: Imagery, masked: str | None = None) -> Floats:
        first_guess = self.pretrained.predict(imagery, masked) if self.pretrained else None
        return self.correct(imagery, first_guess, masked)

    def correct(self, imagery: Imagery, first_guess: Floats | None, masked: str | None = None) -> Floats:
        """As `predict`, given what `pretrained` predicts."""
        features = self.statistics.features(imagery, first_guess, self.options)
        if masked:
            features[:, self.features.index(masked)] = 0
        value, log_error = self.estimator.estimate(features)
        factor = np.exp(log_error.clip(-10, 10)) if self.learned_uncertainty else np.ones_like(value)
        return np.stack([self.statistics.pressure(value, first_guess), self.spread * factor])

    def climatology(self, times: Times, grid: Grid) -> Floats:
        return self.statistics.climatology(times)

    def drifted(self, imagery: Imagery) -> Mask:
        return self.statistics.drifted(imagery.brightness)

    def screened(self, imagery: Imagery) -> Mask:
        outliers = np.logical_or.reduce(self.statistics.outliers(imagery.brightness), axis=1)
        return outliers & bool(self.options.screening)

    def save(self, folder: Path) -> dict[str, Any]:
        """Write the weights, and return the details that `load` needs beside them."""
        self.estimator.save(folder)
        # save_file would make a file that only its owner can read.
        (folder / _ARRAYS).write_bytes(save(vars(self.statistics) | {"spread": self.spread}))
        return {
            "options": self.options.model_dump(mode="json", exclude={"rivals", "hour"}),
            "channels": list(self.channels),
            "features": list(self.features),
            "label": self.label,
            "learned_uncertainty": self.learned_uncertainty,
            # A copy, so that a later release's bundled model cannot change this one's values.
            "pretrained": self.pretrained and self.pretrained.save(folder),
        }

    @classmethod
    def load(cls, folder: Path, details: dict[str, Any]) -> Self:
        pretrained = None
        if details.get("pretrained"):
            from opsd.pipelines.tropopause.pretrained.model import PretrainedModel

            pretrained = PretrainedModel.load(folder, details["pretrained"])
        options = Options.model_validate(details["options"] | {"pretrained": pretrained is not None})
        channels = tuple(details["channels"])
        features = feature_names(channels, options)
        if list(features) != details["features"]:
            raise ValueError(f"its inputs are {details['features']}, but this release makes {list(features)}")
        estimator: Estimator
        if options.model == "random_forest":
            from opsd.pipelines.tropopause.model.random_forest import load_forest

            estimator = load_forest(folder)
        else:
            from opsd.pipelines.tropopause.model.network import load_network

            estimator = load_network(folder, len(features), options)
        arrays = load((folder / _ARRAYS).read_bytes())
        spread, learned = arrays.pop("spread"), details["learned_uncertainty"]
        statistics = Statistics(**arrays)
        return cls(options, channels, details["label"], statistics, estimator, spread, learned, pretrained)
