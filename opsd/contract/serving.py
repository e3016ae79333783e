"""What a pipeline's modules provide for serving.

A scene carries its `Traits` as the attributes `satellite`, `sub_satellite_longitude` and `grid`, or
`station`. The shared steps add `slot`, `opsd_simulated`, the inputs and the format version.
"""

from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from opsd.registry.bundle import Bundle
from opsd.settings.base import PipelineSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import Dataset

# A pipeline's own settings.
S = TypeVar("S", bound=PipelineSettings)
S_contra = TypeVar("S_contra", bound=PipelineSettings, contravariant=True)


class Serving(Protocol[S_contra]):
    """`infer.py`. It imports torch or LightGBM only when a model is loaded."""

    def load_model(self, bundle: Bundle) -> Any:
        """Load verified weights, or raise BadBundleError. Workers keep the result."""

    def infer(self, scene: "Dataset", model: Any, settings: S_contra) -> "Dataset":
        """Make the product, packed and with its CF attributes. `model` is None if none is valid.

        The attributes hold `title`, `coverage` and `drift_share` (the share of values whose inputs are far
        outside the training data), and `filled_share` where gaps are filled. `verification` is present
        only while the product is unverified, and says why.
        """

    def validate(self, product: "Dataset") -> None:
        """Raise BadProductError unless the product makes physical sense."""


class Plotting(Protocol):
    """`plot.py`."""

    def plot(self, dataset: "Dataset", point: tuple[float, float] | None = None) -> "Figure":
        """Draw a product or a scene without pyplot. `point` is a latitude and longitude to look at."""
