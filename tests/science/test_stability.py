import numpy as np
import pytest

from opsd.science.grids import PRESSURE_LEVELS as LEVELS
from opsd.science.stability import LAYERS, analyse_soundings
from opsd.science.thermodynamics import dewpoint_from_mixing_ratio
from tests.science import columns as study
from tests.science.test_convection import TEMPERATURE, VAPOUR

pytestmark = pytest.mark.filterwarnings("ignore:Interpolation point out of data bounds")  # MetPy's
TOLERANCES = {"mucape": 2, "geopotential_height": 0.1, "freezing_level": 0.1}


def assert_like_metpy(columns):
    for name, (ours, theirs) in study.compare_indices(columns).items():
        np.testing.assert_allclose(ours, theirs, atol=TOLERANCES.get(name, 0.01), err_msg=name)


def test_real_columns_match_metpy(real_data):
    kinds = study.gfs_columns(real_data, "gfs_20150913T00*.nc") | study.soundings(real_data)
    deep = [[column for column in columns if column.pressure[-1] < 200] for columns in kinds.values()]
    assert_like_metpy([column for columns in deep for column in study.sample(columns, 12)])


def test_a_parcel_above_a_cold_surface_layer_matches_metpy():
    night = study.Column(LEVELS, TEMPERATURE - 10 * (LEVELS > 940), VAPOUR / (1 + (LEVELS > 940)), 1005.0)
    assert analyse_soundings(*night)["mucape"] > study.by_opsd(night)[0] + 500
    assert_like_metpy([night])


@pytest.mark.parametrize(
    ("surface", "missing"),
    [
        (1010, set()),
        (850, {"precipitable_water_low"}),
        (849, {"showalter_index", "k_index", *list(LAYERS)[:2]}),
        (499, {"showalter_index", "k_index", "lifted_index", "freezing_level", *LAYERS}),
    ],
)
def test_what_needs_a_level_below_the_ground_is_missing(surface, missing):
    fields = analyse_soundings(LEVELS, TEMPERATURE, VAPOUR, surface)
    np.testing.assert_array_equal(np.isnan(fields.pop("geopotential_height")), surface < LEVELS)
    assert {name for name, value in fields.items() if np.isnan(value)} == missing


def test_the_layers_add_up_to_the_total():
    column = study.Column(LEVELS, TEMPERATURE, VAPOUR, 1012.0)
    assert sum(analyse_soundings(*column)[name] for name in LAYERS) == pytest.approx(study.by_opsd(column)[2])


def test_a_column_with_a_gap_has_nothing_and_dry_air_no_dew_point():
    fields = analyse_soundings(LEVELS, np.where(LEVELS == 600, np.nan, TEMPERATURE), VAPOUR, 1010)
    assert all(np.isnan(values).all() for values in fields.values())
    assert np.isnan(dewpoint_from_mixing_ratio(500, np.float32(0)))
