"""What the modules of a pipeline's folder provide for serving.

A scene carries its `Traits` as the attributes `satellite`, `sub_satellite_longitude` and `grid`, or
`station`. The shared steps add `slot`, `opsd_simulated`, the inputs and the format version.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from opsd.contract.pipeline import Granule
from opsd.registry.bundle import Bundle

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset


class HourlyPrepare(Protocol):
    """`prepare.py` of a satellite pipeline."""

    def read_input(self, path: Path, granule: Granule, settings: Any) -> "Dataset":
        """Put one file on the product's grid, or raise BadInputError or NotReadyError.

        The attributes hold `coverage` (the valid share of the grid), and `opsd_simulated` and
        `license` where the file has them. The values are the input's digest.
        """

    def assemble(
        self, parts: Mapping[str, "Dataset"], previous: "Dataset | None", slot: datetime, settings: Any
    ) -> "Dataset":
        """Make a scene of what `read_input` gave, by kind. Other kinds stay as in `previous`."""


@dataclass(frozen=True)
class Ingested:
    """What reading one station file changed."""

    # The changed scenes only, by label.
    scenes: dict[str, "Dataset"]
    # JSON that the next ingest of this file gets back, so that it reads only what is new.
    cursor: dict[str, Any]
    # The slots whose product may have changed, margins included.
    months: frozenset[datetime]
    newest_observation: datetime | None = None
    notes: tuple[str, ...] = ()


class StationPrepare(Protocol):
    """`prepare.py` of the stations pipeline.

    `scenes` is a station's archive, loaded on access. A label is `YYYYMM` on the logger's own clock.
    """

    def ingest(
        self,
        path: Path,
        origin: str,
        cursor: Mapping[str, Any],
        scenes: Mapping[str, "Dataset"],
        settings: Any,
    ) -> Ingested:
        """Read a new, grown or rewritten file, or raise BadInputError. `origin` names it for good."""

    def month_scene(
        self, month: datetime, scenes: Mapping[str, "Dataset"], settings: Any
    ) -> "Dataset | None":
        """Checked hourly values of a UTC month and its margins; None if it should have no product.

        The attribute `inputs` is a JSON list of objects with `name` and `digest`.
        """


class Infer(Protocol):
    """`infer.py`. It imports torch or LightGBM only when a model is loaded."""

    def load_model(self, bundle: Bundle) -> Any:
        """Load verified weights, or raise BadBundleError. Workers keep the result."""

    def infer(self, scene: "Dataset", model: Any | None, settings: Any) -> "Dataset":
        """Make the product, packed and with its CF attributes.

        The attributes hold `title`, `coverage` and `drift_share` (the share of values whose inputs are far
        outside the training data), and `filled_share` where gaps are filled.
        """

    def validate(self, product: "Dataset") -> None:
        """Raise BadProductError unless the product makes physical sense."""


class Plot(Protocol):
    """`plot.py`."""

    def plot(self, dataset: "Dataset", point: tuple[float, float] | None = None) -> "Figure":
        """Draw a product or a scene without pyplot. `point` is a latitude and longitude to look at."""
