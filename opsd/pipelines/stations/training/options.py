"""The `--set` options of `opsd train stations` and `opsd evaluate stations`."""

from typing import Literal

from pydantic import Field

from opsd.settings.base import Section

RIVALS = ("SVR", "KNN", "XGBoost", "RF", "LSTM", "GRU", "Transformer", "Transformer-CNN")
_RIVAL = f"({'|'.join(RIVALS)})"


class Options(Section):
    kind: Literal["local-corrector", "transformer-cnn"] = "local-corrector"
    # Artificial gaps for each station, to learn from and to calibrate on.
    gaps: int = Field(default=20_000, ge=50, le=200_000)
    validation_gaps: int = Field(default=5_000, ge=50, le=50_000)

    # The corrector. It starts from "bundled", from "nothing", or from the bundle in a folder.
    start: str = "bundled"
    epochs: int = Field(default=6, ge=1, le=1000)
    # Used only when starting from nothing.
    width: int = Field(default=128, ge=4, le=1024)

    # The paper's model and its rivals.
    steps: int = Field(default=600, ge=1, le=1_000_000)
    embedding: int = Field(default=32, ge=4, le=512, multiple_of=4)
    trees: int = Field(default=60, ge=20, le=1000)
    # The most hours that a forest, KNN or XGBoost is fitted to; feature ranking and SVR take a seventh.
    rows: int = Field(default=35_000, ge=350)
    # A comma-separated list, "all" or "none".
    rivals: str = Field(default="all", pattern=rf"^(all|none|{_RIVAL}(,{_RIVAL})*)$")

    @property
    def rival_names(self) -> list[str]:
        return [name for name in RIVALS if self.rivals == "all" or name in self.rivals.split(",")]
