"""What the daemon's parent knows about a pipeline. No array library may be imported from here."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True)
class Granule:
    """What a satellite file's name says about it."""

    kind: str
    # The same for every delivery of one file, whatever its prefix or letter case.
    identity: str
    start: datetime
    slot: datetime
    # Among one kind's files for a slot the lowest rank wins, then the earlier source.
    rank: float = 0
    # A fallback is used only once the slot's deadline has passed.
    fallback: bool = False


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
