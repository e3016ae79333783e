"""Held-out columns with their published values and one reference, and the ways to group them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsd.learning.scores import Scores, scores
from opsd.pipelines.profiles.columns import Floats
from opsd.pipelines.profiles.product import diagnostics
from opsd.pipelines.profiles.training.matchups import Matchups
from opsd.science.grids import PRESSURE_LEVELS

SYMBOLS = ("T (K)", "Q (g/kg)", "RH (%)")
# The paper's layers. A level on a boundary belongs to the lower one.
LAYERS = {
    "100-300": PRESSURE_LEVELS < 300,
    "300-500": (PRESSURE_LEVELS >= 300) & (PRESSURE_LEVELS < 500),
    "500-850": (PRESSURE_LEVELS >= 500) & (PRESSURE_LEVELS < 850),
    "850-1000": PRESSURE_LEVELS >= 850,
    "all": PRESSURE_LEVELS > 0,
}
DERIVED = {"tpw": "TPW (mm)", "cape": "CAPE (J/kg)"}
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"])
EVERY: Any = slice(None)


@dataclass(frozen=True)
class Trial:
    against: str
    matchups: Matchups
    reference: Floats
    # The unrefined profiles, then the model under evaluation, then anything else.
    results: dict[str, Floats]

    @classmethod
    def both(cls, found: Matchups, published: dict[str, Floats]) -> tuple["Trial", "Trial | None"]:
        """Against ERA5, and against radiosondes if there are any; there ERA5 is one of the results."""
        nodes, stations = found.take(~found.is_sounding), found.take(found.is_sounding)
        analysis = cls(
            "ERA5", nodes, nodes.reference, {k: v[..., ~found.is_sounding] for k, v in published.items()}
        )
        results = {k: v[..., found.is_sounding] for k, v in (published | {"ERA5": found.reference}).items()}
        observed = np.where(np.isfinite(stations.reference + stations.profiles), stations.sounding, np.nan)
        return analysis, cls("radiosondes", stations, observed, results) if np.isfinite(
            observed
        ).any() else None

    @property
    def model(self) -> str:
        return list(self.results)[1]

    def score(self, result: str, columns: Any = EVERY, levels: Any = EVERY, axis: Any = (1, 2)) -> Scores:
        """Scores by variable; with `axis=2`, by variable and level."""
        ours, theirs = (values[:, levels][..., columns] for values in (self.results[result], self.reference))
        return scores(ours, theirs, axis)

    def groups(self, key: str) -> Iterator[tuple[str, NDArray[np.bool_]]]:
        labels = self.keys[key]
        for label in [s for s in _SEASONS if s in labels] if key == "season" else np.unique(labels):
            if str(label):
                yield str(label), labels == label

    @cached_property
    def keys(self) -> dict[str, NDArray[Any]]:
        """Each column's label under each grouping; "" where it has none."""
        found = self.matchups
        months, cloud = found.time.astype("datetime64[M]"), found.cloud_mask
        hours = found.time.astype(np.int64) / 3600 + found.lon / 15
        return {
            "sky": np.select([cloud < 0.5, cloud >= 0.5], ["clear", "cloudy"], ""),
            "surface": np.where(found.feature("land_fraction") >= 0.5, "land", "sea"),
            "year": found.time.astype("datetime64[Y]"),
            "season": _SEASONS[(months.astype(int) + 1) % 12 // 3],
            "month": months,
            "calendar month": months.astype(int) % 12 + 1,
            "day": found.time.astype("datetime64[D]"),
            "local solar hour": np.rint(hours).astype(int) % 24,
            "station": found.station,
        }

    @cached_property
    def derived(self) -> dict[str, tuple[Floats, dict[str, Floats]]]:
        """ERA5 and the results, for TPW and CAPE."""
        found = self.matchups
        reference = found.reference_diagnostics()
        results = {name: diagnostics(values, found.surface_pressure) for name, values in self.results.items()}
        return {key: (reference[key], {name: results[name][key] for name in results}) for key in DERIVED}
