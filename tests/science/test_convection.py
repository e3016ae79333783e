import numpy as np
import pytest

from opsd.science import thermodynamics as thermo
from opsd.science.convection import cape_cin, precipitable_water
from opsd.science.grids import PRESSURE_LEVELS as LEVELS
from tests.science import columns as study

pytestmark = pytest.mark.filterwarnings("ignore:Interpolation point out of data bounds")  # MetPy's

TEMPERATURE = np.maximum(303 * (LEVELS / 1000) ** 0.19, 205)
VAPOUR = thermo.mixing_ratio_from_relative_humidity(LEVELS, TEMPERATURE, 75 * LEVELS / 1000)


def diagnose(temperature=TEMPERATURE, vapour=VAPOUR, surface=1010.0):
    return np.array(study.by_opsd(study.Column(LEVELS, temperature, vapour, surface)))


def changed(profile, where, value):
    return np.where(where, value, profile)


def assert_like_metpy(columns):
    (cape, cin, tpw), (their_cape, their_cin, their_tpw) = study.compare(columns)
    assert cape == pytest.approx(their_cape, rel=0.002, abs=2)
    assert cin[cape > 0] == pytest.approx(their_cin[cape > 0], rel=0.01, abs=2)
    assert tpw == pytest.approx(their_tpw, rel=1e-4)
    return their_cape


@pytest.fixture(scope="module")
def gfs(real_data):
    return study.gfs_columns(real_data, "gfs_20150913T00*.nc")


@pytest.mark.parametrize(
    ("kind", "least_largest_cape"), [("any", 1000), ("strongly unstable", 3000), ("high ground", 100)]
)
def test_gfs_columns_match_metpy(gfs, kind, least_largest_cape):
    assert assert_like_metpy(study.sample(gfs[f"GFS, {kind}"], 50)).max() > least_largest_cape


def test_soundings_match_metpy(real_data):
    columns = [column for kind in study.soundings(real_data).values() for column in kind]
    deep = sorted((c for c in columns if c.pressure[-1] < 200), key=lambda column: study.by_opsd(column)[0])
    highest = min(columns, key=lambda column: column.surface_pressure)

    assert highest.surface_pressure < 700
    assert assert_like_metpy([highest, *deep[::20], *deep[-15:]]).max() > 2000


def test_water_matches_the_figure_published_with_a_sounding(real_data):
    pressure, _, dewpoint = study.wyoming_table(real_data / "reference/sondes/wyoming_94578.2008111612.txt").T
    vapour = thermo.mixing_ratio_from_dewpoint(pressure, dewpoint)
    assert precipitable_water(pressure, vapour, pressure[0]) == pytest.approx(49.96, rel=0.01)


def test_made_up_columns_match_metpy_wherever_the_ground_is():
    surfaces = [1040, 1000, 999.9, 912, 751, 749, 600]
    saturated = thermo.saturation_mixing_ratio(LEVELS, TEMPERATURE) * 0.999
    capped = TEMPERATURE + 6 * (LEVELS == 850)
    profiles = [(TEMPERATURE, VAPOUR), (TEMPERATURE, saturated), (capped, VAPOUR), (TEMPERATURE, VAPOUR / 4)]
    capes = assert_like_metpy(
        [study.Column(LEVELS, *air, surface) for air in profiles for surface in surfaces]
    )
    assert capes.min() == 0
    assert capes.max() > 4000


def test_a_parcel_still_buoyant_at_the_top_keeps_its_cape():
    # MetPy gives 0 here: it takes the end of a warm layer at the ground for the equilibrium level.
    pressure = np.array([1002.0, 1000, 925, 850, 700, 500, 400, 300])
    temperature = np.array([301.6, 301, 296, 291.6, 283.4, 269.1, 257.7, 243.3])
    dewpoint = np.array([298.2, 297.6, 293.3, 289, 279.2, 263.1, 251.7, 235.3])
    column = study.Column(pressure, temperature, thermo.mixing_ratio_from_dewpoint(pressure, dewpoint), 1002)
    without_warm_layer = column._replace(temperature=temperature + 0.6 * (pressure == 1000))

    assert study.by_opsd(column)[0] == pytest.approx(study.by_metpy(without_warm_layer)[0], rel=0.03)


@pytest.mark.parametrize("buried", [np.nan, 0.0, 400.0, -999.0])
def test_levels_below_the_ground_are_ignored(buried):
    temperature, vapour = (changed(profile, LEVELS > 860, buried) for profile in (TEMPERATURE, VAPOUR))
    np.testing.assert_array_equal(diagnose(temperature, vapour, 860), diagnose(surface=860))


@pytest.mark.parametrize("rounding", [-1e-4, 1e-4])
def test_a_ground_within_rounding_of_a_level_lies_on_it(rounding):
    assert diagnose(surface=850 + rounding) == pytest.approx(diagnose(surface=850), rel=1e-4)


def test_water_starts_at_the_ground():
    # 10 g/kg over 930 hPa of air, which weighs 93,000 Pa / g.
    assert precipitable_water(LEVELS, np.full(27, 10.0), 1030) == pytest.approx(930 / 9.80665)


def test_a_missing_lowest_level_is_bridged_but_not_a_deep_layer():
    assert diagnose(changed(TEMPERATURE, LEVELS == 1000, np.nan))[0] == pytest.approx(diagnose()[0], rel=0.2)
    assert np.isnan(diagnose(vapour=changed(VAPOUR, LEVELS > 900, np.nan))).all()


@pytest.mark.parametrize("surface", [np.nan, 0, 50, 101_000])
def test_an_impossible_ground_gives_nothing(surface):
    assert np.isnan(diagnose(surface=surface)).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -40.0])
@pytest.mark.parametrize("level", [850, 100])
def test_a_bad_temperature_gives_no_cape(level, value):
    assert np.isnan(diagnose(changed(TEMPERATURE, level == LEVELS, value))[:2]).all()


def test_humidity_may_be_missing_only_where_air_holds_next_to_none():
    assert np.isnan(diagnose(vapour=changed(VAPOUR, LEVELS == 500, np.nan))).all()
    assert np.isnan(diagnose(vapour=np.ma.masked_where(LEVELS == 500, VAPOUR))).all()
    assert diagnose(vapour=changed(VAPOUR, LEVELS < 300, np.nan)) == pytest.approx(diagnose(), rel=0.005)


@pytest.mark.parametrize("value", [0.0, -0.1])
def test_dry_air_has_nothing(value):
    assert diagnose(vapour=np.full(27, value)).tolist() == [0, 0, 0]


def test_a_grid_keeps_its_shape_and_precision_and_each_column_its_own_result():
    warming, surface = np.arange(6).reshape(2, 3), np.float32([[1010, np.nan, 900], [800, 1000, 950]])
    temperature = np.float32(TEMPERATURE[:, None, None] + warming)
    vapour = np.broadcast_to(np.float32(VAPOUR)[:, None, None], temperature.shape)

    results = np.stack(
        [*cape_cin(LEVELS, temperature, vapour, surface), precipitable_water(LEVELS, vapour, surface)]
    )

    assert results.dtype == np.float32
    for y, x in np.ndindex(2, 3):
        np.testing.assert_array_equal(
            results[:, y, x], diagnose(temperature[:, y, x], vapour[:, y, x], surface[y, x])
        )


def test_an_empty_grid_gives_empty_results():
    assert cape_cin(LEVELS, np.empty((27, 0)), np.empty((27, 0)), np.empty(0))[0].shape == (0,)


@pytest.mark.parametrize(
    ("pressure", "temperature", "message"),
    [
        (LEVELS[::-1], TEMPERATURE, "fall"),
        (LEVELS * 100, TEMPERATURE, "hPa"),
        (LEVELS, TEMPERATURE[1:], "27 levels"),
    ],
)
def test_wrong_axes_are_refused(pressure, temperature, message):
    with pytest.raises(ValueError, match=message):
        cape_cin(pressure, temperature, VAPOUR, 1000)
