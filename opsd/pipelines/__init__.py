"""The pipelines by name."""

from typing import Any

from opsd.contract import pipeline as contract
from opsd.contract.intake import Granules
from opsd.contract.spec import HourlySpec, Spec
from opsd.errors import UsageError
from opsd.pipelines.profiles.pipeline import PIPELINE as PROFILES
from opsd.pipelines.stations.pipeline import PIPELINE as STATIONS
from opsd.pipelines.tropopause.pipeline import PIPELINE as TROPOPAUSE
from opsd.registry.bundle import Bundle

PIPELINES: dict[str, contract.Pipeline[Any]] = {
    TROPOPAUSE.name: TROPOPAUSE,
    PROFILES.name: PROFILES,
    STATIONS.name: STATIONS,
}
NAMES = tuple(PIPELINES)


def find_pipeline(name: str) -> contract.Pipeline[Any]:
    if name not in PIPELINES:
        raise UsageError(f"there is no pipeline {name!r}; choose from {', '.join(PIPELINES)}")
    return PIPELINES[name]


def load_verified(bundle: Bundle) -> Any:
    bundle.verify()
    return find_pipeline(bundle.manifest.pipeline).serving().load_model(bundle)


class Pipeline:
    """A declaration in its earlier form, for as long as the daemon reads that."""

    def __init__(self, name: str) -> None:
        self.name, self._declared = name, find_pipeline(name)

    def __getattr__(self, module: str) -> Any:
        if module.endswith("prepare"):
            return self._declared.intake.reader()
        names = {"infer": "serving", "plot": "plotting", "train": "training", "evaluate": "evaluation"}
        return getattr(self._declared, names.get(module, module))()

    @property
    def spec(self) -> Spec:
        declared = self._declared
        common = [getattr(declared, name) for name in Spec.__annotations__]
        if not isinstance(declared.intake, Granules):
            return Spec(*common)
        first = declared.intake.input_sets(declared.settings())[0]
        return HourlySpec(*common, first.kinds, first.required, declared.intake.identify)  # type: ignore
