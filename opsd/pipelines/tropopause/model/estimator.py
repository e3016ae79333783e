"""Any of the four models with its statistics: brightness temperatures in, pressure and uncertainty out."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from safetensors.numpy import load, save

from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.model.options import Options
from opsd.pipelines.tropopause.model.samples import Stack, Times, batches
from opsd.pipelines.tropopause.model.statistics import Statistics, feature_names

# The uncertainty is scaled so that this many times it, either way, is the 90 % interval.
INTERVAL_90 = 1.645
_ARRAYS = "statistics.safetensors"


class Estimator(Protocol):
    def estimate(self, features: Floats) -> tuple[Floats, Floats]:
        """Scaled pressure, and the logarithm of its expected error up to a constant."""

    def save(self, folder: Path) -> None: ...


@dataclass(frozen=True)
class Model:
    # With every "auto" decided.
    options: Options
    channels: tuple[str, ...]
    label: str
    statistics: Statistics
    estimator: Estimator
    # (lat, lon): the uncertainty in hPa, or what turns the estimator's own into it.
    spread: Floats
    learned_uncertainty: bool

    @property
    def features(self) -> tuple[str, ...]:
        return feature_names(self.channels, self.options)

    def predict(self, brightness: Floats, times: Times, masked: str | None = None) -> tuple[Floats, Floats]:
        """Pressure and uncertainty in hPa for scenes without gaps. A masked feature is set to its mean."""
        if masked in self.channels:
            is_masked = np.equal(self.channels, masked)[:, None, None]
            brightness = np.where(is_masked, self.statistics.brightness_scale[0], brightness)
        features = self.statistics.features(brightness, times, self.options)
        if masked and masked not in self.channels:
            features[:, self.features.index(masked)] = 0
        value, log_error = self.estimator.estimate(features)
        pressure = self.statistics.pressure_scale[0] + value * self.statistics.pressure_scale[1]
        factor = np.exp(log_error.clip(-10, 10)) if self.learned_uncertainty else np.ones_like(value)
        return pressure, self.spread * factor

    def predict_stack(self, stack: Stack, masked: str | None = None) -> Floats:
        """Pressure and uncertainty, as (2, scene, lat, lon)."""
        result = np.empty((2, *stack.pressure.shape), np.float32)
        for part in batches(len(stack), 16):
            result[:, part] = self.predict(stack.brightness[part], stack.times[part], masked)
        return result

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
        }

    @classmethod
    def load(cls, folder: Path, details: dict[str, Any]) -> Self:
        options, channels = Options.model_validate(details["options"]), tuple(details["channels"])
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
        return cls(options, channels, details["label"], Statistics(**arrays), estimator, spread, learned)
