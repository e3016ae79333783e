"""What `--set KEY=VALUE` may change in training and evaluation."""

from typing import Any, Literal

from pydantic import Field

from opsd.settings.base import Section

PAPER_SAMPLES = 46_000_000
PAPER = {"num_leaves": 1024, "learning_rate": 0.05, "trees": 500, "min_data_in_leaf": 5000, "patience": 0}


class Options(Section):
    # Unset, both are fitted and validation chooses.
    model: Literal["lightgbm", "network"] | None = None
    points_per_hour: int = Field(default=2000, ge=1)
    # 0 leaves the number to OpenMP.
    threads: int = Field(default=0, ge=0)

    preset: Literal["scaled", "paper"] = "scaled"
    # Each of these overrides the preset. A patience of 0 grows every tree.
    num_leaves: int | None = Field(default=None, ge=2, le=4096)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    trees: int | None = Field(default=None, ge=1, le=2000)
    min_data_in_leaf: int | None = Field(default=None, ge=1)
    patience: int | None = Field(default=None, ge=0)

    width: int = Field(default=192, ge=1, le=2048)
    epochs: int | None = Field(default=None, ge=1)

    validation_columns: int = Field(default=100_000, ge=1)
    min_soundings: int = Field(default=100, ge=1)

    test_columns: int = Field(default=100_000, ge=1)
    rival: bool = True

    @property
    def kinds(self) -> list[str]:
        if self.model:
            return [self.model]
        return ["lightgbm"] if self.preset == "paper" else ["lightgbm", "network"]

    def boosting(self, samples: int) -> dict[str, Any]:
        """The hyperparameters for so many samples. Scaled trees reach the paper's size with its archive."""
        size = min(samples / PAPER_SAMPLES, 1) ** 0.6
        scaled = {
            "num_leaves": max(round(PAPER["num_leaves"] * size), 8),
            "learning_rate": PAPER["learning_rate"] if size > 0.25 else 0.1,
            "min_data_in_leaf": max(round(PAPER["min_data_in_leaf"] * size), 20),
            "patience": 20,
        }
        given = self.model_dump(include=set(PAPER), exclude_none=True)
        return PAPER | (scaled if self.preset == "scaled" else {}) | given
