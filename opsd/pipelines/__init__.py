"""The pipelines by name. A module is imported when first asked for, so the parent stays small."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from opsd.contract.pipeline import Spec
from opsd.errors import UsageError

if TYPE_CHECKING:
    from opsd.contract.serving import HourlyPrepare, Infer, Plot, StationPrepare
    from opsd.contract.training import Evaluate, References, Train
    from opsd.registry.bundle import Bundle

NAMES = ("tropopause", "profiles", "stations")


class Pipeline:
    """A pipeline's modules, as attributes."""

    prepare: "HourlyPrepare"
    infer: "Infer"
    plot: "Plot"
    references: "References"
    train: "Train"
    evaluate: "Evaluate"

    def __init__(self, name: str) -> None:
        if name not in NAMES:
            raise UsageError(f"there is no pipeline {name!r}; choose from {', '.join(NAMES)}")
        self.name = name

    def __getattr__(self, module: str) -> Any:
        if module not in Pipeline.__annotations__:
            raise AttributeError(module)
        folder = {"references": "training.", "train": "training.", "evaluate": "evaluation."}.get(module, "")
        return import_module(f"{__name__}.{self.name}.{folder}{module}")

    @property
    def spec(self) -> Spec:
        return import_module(f"{__name__}.{self.name}.pipeline").SPEC

    @property
    def station_prepare(self) -> "StationPrepare":
        return self.__getattr__("prepare")


def load_verified(bundle: "Bundle") -> Any:
    bundle.verify()
    return Pipeline(bundle.manifest.pipeline).infer.load_model(bundle)
