"""The pipelines by name."""

from typing import Any

from opsd.contract.pipeline import Pipeline
from opsd.errors import UsageError
from opsd.pipelines.profiles.pipeline import PIPELINE as PROFILES
from opsd.pipelines.stations.pipeline import PIPELINE as STATIONS
from opsd.pipelines.tropopause.pipeline import PIPELINE as TROPOPAUSE
from opsd.registry.bundle import Bundle

PIPELINES: dict[str, Pipeline[Any]] = {
    TROPOPAUSE.name: TROPOPAUSE,
    PROFILES.name: PROFILES,
    STATIONS.name: STATIONS,
}


def find_pipeline(name: str) -> Pipeline[Any]:
    if name not in PIPELINES:
        raise UsageError(f"there is no pipeline {name!r}; choose from {', '.join(PIPELINES)}")
    return PIPELINES[name]


def load_verified(bundle: Bundle) -> Any:
    bundle.verify()
    return find_pipeline(bundle.manifest.pipeline).serving().load_model(bundle)
