from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr

from opsd.science.grids import PRESSURE_LEVELS, regular_grid
from opsd.science.thermodynamics import EPSILON
from opsd.simulate.coefficients import fitted
from opsd.simulate.observations import retrieved_profiles, true_profiles
from opsd.simulate.radiances import BANDS, Columns, brightness_temperatures
from opsd.simulate.weather import LEVELS, tropopause_pressure, weather
from opsd.times import HOUR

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


def test_radiances_match_libradtran_on_columns_left_out_of_the_fit(real_data):
    table = xr.load_dataset(real_data / "reference/rt/gfs_profiles_bt.nc").isel(profile=slice(None, None, 4))

    def on_levels(values):
        pairs = zip(table.p.values, values, strict=True)
        return np.transpose([np.interp(-LEVELS, -p[p > 0], column[p > 0]) for p, column in pairs])

    temperature, vapour = on_levels(table.t.values), on_levels(EPSILON * table.h2o_vmr.values)
    secant = np.full(100, 1 / np.cos(np.radians(50)))
    columns = Columns(temperature, vapour, 0 * vapour, table.p.values[:, 0], table.skt.values, secant)
    for wavelength, band in (*BANDS["FY-4A"].values(), *list(BANDS["GK2A"].values())[1:]):
        error = columns.brightness_temperature(wavelength, fitted(band)) - table.bt.sel(
            channel=band, zenith=50
        )
        assert np.sqrt((error**2).mean()) < 0.7, band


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
