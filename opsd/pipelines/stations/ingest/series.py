"""One variable's hours, with what has been found against each."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from opsd.pipelines.stations.ingest.clock import Floats, Mask
from opsd.pipelines.stations.variables import REJECTIONS, Flag


@dataclass
class Series:
    # Keeps what `flags` rejects.
    observed: Floats
    flags: NDArray[np.int32]
    # The hours in which the column's table has rows, with or without values.
    logged: Mask
    # The hours whose value is a single reading, not a mean.
    instant: Mask
    columns: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)
    # The same table's next best sensor.
    twin: Floats | None = None

    @property
    def accepted(self) -> Floats:
        is_rejected = (self.flags & REJECTIONS.value != 0) & (self.flags & Flag.ACCEPTED.value == 0)
        return np.where(is_rejected, np.nan, self.observed)

    def mark(self, hours: Mask, flag: Flag) -> None:
        self.flags[hours & np.isfinite(self.observed)] |= flag.value

    def overlaid(self, other: Self, hours: Mask, flag: int = 0) -> Self:
        """With another series in these of its hours, which get `flag`."""
        hours = hours & other.logged
        if not hours.any():
            return self
        return replace(
            self,
            observed=np.where(hours, other.observed, self.observed),
            flags=np.where(hours, other.flags | np.int32(flag) * np.isfinite(other.observed), self.flags),
            logged=self.logged | hours,
            instant=np.where(hours, other.instant, self.instant),
            columns=list(dict.fromkeys(self.columns + other.columns)),
            problems=self.problems + other.problems,
            assumptions=self.assumptions + other.assumptions,
        )


def runs(mask: Mask) -> NDArray[np.intp]:
    """The first position of each run of True, and the position after its last."""
    padded = np.concatenate(([False], mask, [False]))
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
