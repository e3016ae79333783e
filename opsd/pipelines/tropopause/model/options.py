"""What `--set KEY=VALUE` may change about training and evaluation."""

from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from opsd.contract.training import parse_options
from opsd.settings.base import Section
from opsd.times import parse_time

Architecture = Literal["random_forest", "resunet", "att_resunet", "att_resunet_dem"]
# "auto" leaves the choice to the validation period.
Choice = bool | Literal["auto"]

NAMES: dict[Architecture, str] = {
    "random_forest": "Random forest",
    "resunet": "ResUNet",
    "att_resunet": "Att-ResUNet",
    "att_resunet_dem": "Att-ResUNet_DEM",
}
# The additions that take a trial fit each, in the order in which they are tried.
ADDITIONS = ("context", "whitening", "gradient_loss", "relief", "screening")
_PLAIN = dict.fromkeys(ADDITIONS, False)
PRESETS: dict[str, dict[str, Any]] = {
    "quick": _PLAIN
    | {"context": True, "whitening": True, "gradient_loss": True, "width": 8, "epochs": 6, "trees": 10},
    "paper": _PLAIN
    | {
        "pretrained": False,
        "screening": True,
        "learned_uncertainty": False,
        "width": 32,
        "epochs": 200,
        "batch_size": 128,
        "learning_rate": 1e-3,
        "schedule": "plateau",
    },
}


class Options(Section):
    preset: Literal["default", "quick", "paper"] = "default"
    model: Architecture = "att_resunet_dem"

    pretrained: bool = True
    context: Choice = True
    whitening: Choice = True
    gradient_loss: Choice = "auto"
    relief: Choice = "auto"
    screening: Choice = "auto"
    learned_uncertainty: Choice = "auto"
    gradient_weight: float = Field(default=2, gt=0)

    width: int = Field(default=16, ge=8, le=128)
    depth: int = Field(default=3, ge=1, le=4)
    epochs: int = Field(default=30, ge=1)
    trial_epochs: int = Field(default=6, ge=1)
    batch_size: int = Field(default=8, ge=1, le=1024)
    learning_rate: float = Field(default=4e-3, gt=0, le=1)
    schedule: Literal["cosine", "plateau"] = "cosine"
    patience: int = Field(default=15, ge=1)
    precision: Literal["auto", "float32"] = "auto"
    device: Literal["auto", "cpu"] = "auto"
    trees: int = Field(default=100, ge=1, le=1000)
    max_scenes: int | None = Field(default=None, ge=1)

    rivals: bool = True
    hour: Annotated[datetime, BeforeValidator(lambda value: parse_time(str(value)))] | None = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {**PRESETS.get(str(given.get("preset")), {}), **given}


def read_options(given: Mapping[str, Any]) -> Options:
    return parse_options(Options, given)
