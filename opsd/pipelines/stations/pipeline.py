"""What the daemon's parent knows about the stations pipeline."""

from opsd.contract.pipeline import Spec

# A month's scene reaches this far into its neighbours. Whole days, and with any clock less than a February.
MARGIN_HOURS = 648

# Rows are kept as written, so only the settings that decide how stamps are read shape a scene.
_READING = frozenset({"time_column", "date_order"})
_DERIVING = frozenset(
    {"latitude", "longitude", "elevation", "utc_offset", "columns", "stamps", "missing_values"}
    | {"min_coverage", "exclude", "max_gap_hours", "license"}
)

SPEC = Spec(
    name="stations",
    prepare_version=1,
    algorithm_version=1,
    scene_settings=_READING,
    product_settings=_DERIVING,
    needs_model=False,
)
