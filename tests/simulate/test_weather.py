from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr

from opsd.science.convection import cape_cin
from opsd.science.grids import PRESSURE_LEVELS, regular_grid
from opsd.science.thermodynamics import EPSILON, mixing_ratio_from_relative_humidity
from opsd.simulate.observations import retrieved_profiles, true_profiles
from opsd.simulate.radiances import CHANNELS, Columns, band, brightness_temperatures
from opsd.simulate.weather import LEVELS, Weather, mixed_phase_share, tropopause_pressure, weather
from opsd.times import HOUR
from scripts.pretraining.states import hemispheres, read_states

START = datetime(2022, 1, 10, tzinfo=UTC)
ASIA = regular_grid(15, 60, 95, 160, 2.5, 2.5)
YEAR = [START + 122 * step * HOUR for step in range(72)]


def correlation(first, second):
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def test_weather_depends_on_seed_time_and_place_alone():
    part = regular_grid(30, 40, 100, 120, 2.5, 2.5)
    whole = weather(3, START, ASIA).temperature
    assert np.abs(weather(4, START, ASIA).temperature - whole).mean() > 1
    np.testing.assert_allclose(weather(3, START, part).temperature, whole[:, 6:11, 2:11], atol=1e-3)


def test_troughs_move_east_without_jumps():
    grid = regular_grid(45, 60, 60, 180, 2.5, 2.5)
    fields = np.array([tropopause_pressure(0, START + hour * HOUR, grid) for hour in range(480)])
    anomaly = fields - fields.mean(axis=(0, 2), keepdims=True)
    assert min(map(correlation, anomaly, anomaly[1:])) > 0.95
    assert (
        correlation(anomaly[:-24, :, :-4], anomaly[24:, :, 4:])
        > correlation(anomaly[:-24], anomaly[24:]) + 0.2
    )
    assert abs(correlation(anomaly[:-240], anomaly[240:])) < 0.3


def test_the_air_is_physical_all_year():
    states = [weather(0, moment, ASIA) for moment in YEAR]
    for state in states:
        assert 175 < state.temperature.min() < state.temperature.max() < 325
        assert 0 < state.relative_humidity.min() < state.relative_humidity.max() <= 100
        assert 0 < state.mixing_ratio.min() < state.mixing_ratio.max() < 23
        assert (state.tropopause_pressure < state.surface_pressure).all()
    assert 0.3 < np.mean([state.cloudiness >= 0.5 for state in states]) < 0.7


def test_winter_has_the_statistics_of_gfs(real_data):
    files = [
        real_data / f"reference/atmos/gfs_{name}.nc" for name in ("20041212T12_f072", "20110115T12_f120")
    ]
    gfs = xr.concat(map(xr.load_dataset, files), "time").sel(lat=ASIA.lat, lon=ASIA.lon)
    states = [weather(seed, START - 240 * HOUR, ASIA) for seed in range(30)]
    for ours, theirs, tolerance in (
        ([state.tropopause_pressure for state in states], gfs.p_2pvu / 100, 35),
        ([state.temperature[15] for state in states], gfs.t.sel(level=500), 3),
        ([state.surface_pressure for state in states], gfs.sp / 100, 15),
    ):
        assert np.abs(np.mean(ours, axis=(0, 2)) - theirs.mean(("time", "lon"))).mean() < tolerance
        assert np.std(ours) == pytest.approx(float(theirs.std()), rel=0.15)


def season(month):
    return month % 12 // 3


def greatest_cape(lat, temperature, mixing_ratio, surface_pressure):
    """South and north of 30N."""
    cape, _ = cape_cin(PRESSURE_LEVELS, temperature, mixing_ratio, surface_pressure)
    return np.array([np.nanmax(cape[lat < 30]), np.nanmax(cape[lat >= 30])])


def test_cape_stays_within_that_of_gfs_in_each_season(real_data):
    """The states have no northern summer, so the southern hemisphere counts too, half a year later."""
    real, ours = np.zeros((2, 4, 2))
    for half in (half for state in read_states(real_data) for half in hemispheres(state)):
        gfs = half.sel(lat=slice(15, 60), lon=slice(60, 180)).interp(level=PRESSURE_LEVELS)
        humidity = gfs.r.values * mixed_phase_share(gfs.t.values)
        ratio = mixing_ratio_from_relative_humidity(PRESSURE_LEVELS[:, None, None], gfs.t.values, humidity)
        at = season(int(gfs.time.dt.month))
        real[at] = np.maximum(real[at], greatest_cape(gfs.lat, gfs.t.values, ratio, gfs.sp.values / 100))
    grid = regular_grid(15, 60, 60, 180, 2.5, 2.5)
    for seed, moment in enumerate(YEAR):
        state, at = weather(seed, moment, grid), season(moment.month)
        # Products show the retrieval's CAPE, and references the truth's.
        for profiles in (true_profiles(state), retrieved_profiles(state, seed, moment, grid)):
            temperature, ratio, _ = profiles.values()
            greatest = greatest_cape(grid.lat, temperature, ratio, state.surface_pressure)
            ours[at] = np.maximum(ours[at], greatest)
    print("Greatest CAPE by season, simulated and in GFS:", np.hstack([ours, real]).round(), sep="\n")
    assert (ours <= real).all()
    assert (ours >= real / 4).all()


def test_radiances_match_libradtran_on_real_columns(real_data):
    """The table is for black ground and Himawari-8's bands, which lie a little beside AMI's."""
    table = xr.load_dataset(real_data / "reference/rt/gfs_profiles_bt.nc")

    def on_levels(values):
        pairs = zip(table.p.values, values, strict=True)
        return np.transpose([np.interp(-LEVELS, -p[p > 0], column[p > 0]) for p, column in pairs])

    temperature, vapour = on_levels(table.t.values), on_levels(EPSILON * table.h2o_vmr.values)
    ground, ones = (table.p.values[:, 0], table.skt.values), np.ones(table.profile.size)
    state = Weather(200 * ones, *ground, temperature, None, vapour, 0 * vapour, ones)
    columns = Columns(state, ones / np.cos(np.radians(50)))
    for number, channel in enumerate(CHANNELS["GK2A"][1:], 8):
        ours = columns.brightness_temperature(band("GK2A", channel)._replace(land=0))
        error = ours - table.bt.sel(channel=f"ahi_b{number:02}", zenith=50)
        # The simulator has other ozone than the table.
        assert np.sqrt((error**2).mean()) < (4 if channel == "ir096" else 0.9), channel


def test_cloud_is_cold_in_the_window():
    state = weather(0, START, ASIA)
    deficit = state.skin_temperature - brightness_temperatures(state, ASIA, "FY-4A")[3]
    assert deficit[state.cloudiness > 0.9].mean() > 15
    assert abs(deficit[state.cloudiness == 0].mean()) < 5


@pytest.mark.parametrize(
    ("name", "table_3", "tolerance"),
    [
        ("air_temperature", [0.74, 0.58, 0.69, 1.08], 0.1),
        ("mixing_ratio", [0.05, 0.26, 0.72, 0.91], 0.25),
        ("relative_humidity", [15.62, 15.15, 12.59, 13.02], 0.25),
    ],
)
def test_retrieval_errors_have_the_size_of_the_papers(name, table_3, tolerance):
    errors = []
    for moment in YEAR:
        state = weather(0, moment, ASIA)
        error = retrieved_profiles(state, 0, moment, ASIA)[name] - true_profiles(state)[name]
        errors.append(np.where(PRESSURE_LEVELS[:, None, None] <= state.surface_pressure, error, np.nan))
    layers = [
        (a <= PRESSURE_LEVELS) & (b >= PRESSURE_LEVELS)
        for a, b in ((100, 300), (300, 500), (500, 850), (850, 1000))
    ]
    rmse = [np.sqrt(np.nanmean(np.array(errors)[:, layer] ** 2)) for layer in layers]
    assert rmse == pytest.approx(table_3, rel=tolerance)
