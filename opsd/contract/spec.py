"""The earlier form of a declaration, for as long as the daemon reads it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opsd.contract.intake import Granule


@dataclass(frozen=True)
class Spec:
    name: str
    # Raise these when the same input would give another scene, or the same scene another product.
    prepare_version: int
    algorithm_version: int
    # The names of the settings that enter the scene's and the product's fingerprints.
    scene_settings: frozenset[str]
    product_settings: frozenset[str]
    # False where a useful product can be made without a model.
    needs_model: bool


@dataclass(frozen=True)
class HourlySpec(Spec):
    kinds: tuple[str, ...]
    required: tuple[str, ...]
    # File name and settings to granule; None for another product, or a scan that serves no hour.
    identify: Callable[[str, Any], Granule | None]
