import numpy as np
import pytest
import xarray as xr
from metpy import calc
from metpy.units import units

from opsd.science import thermodynamics as thermo

PRESSURE = np.array([1000.0, 850.0, 500.0, 250.0, 100.0])
TEMPERATURE = np.array([308.0, 290.0, 258.0, 225.0, 195.0])
HUMIDITY = np.array([85.0, 100.0, 40.0, 15.0, 3.0])


@pytest.mark.parametrize(
    ("celsius", "hectopascals"), [(0.01, 6.1166), (10, 12.282), (20, 23.393), (30, 42.470), (40, 73.849)]
)
def test_saturation_vapour_pressure_matches_the_iapws_steam_tables(celsius, hectopascals):
    assert thermo.saturation_vapour_pressure(celsius + 273.15) == pytest.approx(hectopascals, rel=5e-3)


def test_humidity_conversions_match_metpy():
    pressure, temperature = PRESSURE * units.hPa, TEMPERATURE * units.K
    mixing = calc.mixing_ratio_from_relative_humidity(pressure, temperature, HUMIDITY * units.percent)
    dewpoint = calc.dewpoint_from_relative_humidity(temperature, HUMIDITY * units.percent)
    specific = calc.specific_humidity_from_mixing_ratio(mixing).m_as("")
    grams = mixing.m_as("g/kg")

    assert thermo.mixing_ratio_from_relative_humidity(PRESSURE, TEMPERATURE, HUMIDITY) == pytest.approx(grams)
    assert thermo.relative_humidity_from_mixing_ratio(PRESSURE, TEMPERATURE, grams) == pytest.approx(HUMIDITY)
    assert thermo.mixing_ratio_from_specific_humidity(specific) == pytest.approx(grams)
    assert thermo.mixing_ratio_from_dewpoint(PRESSURE, dewpoint.m_as("K")) == pytest.approx(
        calc.saturation_mixing_ratio(pressure, dewpoint).m_as("g/kg")
    )
    assert thermo.virtual_temperature(TEMPERATURE, grams) == pytest.approx(
        calc.virtual_temperature(temperature, mixing).m_as("K")
    )


@pytest.mark.parametrize(
    ("pressure", "level"),
    [(1013.25, 0), (696.8, 100), (300.9, 300), (226.32, 360.9), (187.5, 400), (116.0, 500), (44.38, 700)],
)
def test_flight_levels_match_the_icao_table(pressure, level):
    assert thermo.flight_level_from_pressure(pressure) == pytest.approx(level, abs=0.1)


@pytest.mark.parametrize(("metres", "pressure"), [(0, 1013.25), (1000, 898.75), (5000, 540.20)])
def test_surface_pressure_without_a_profile_is_the_icao_table(metres, pressure):
    assert thermo.surface_pressure_from_elevation(metres) == pytest.approx(pressure, abs=0.01)


def test_the_profile_improves_surface_pressure_on_high_ground(real_data):
    with xr.open_dataset(real_data / "reference/atmos/gfs_20150912T18_f000.nc") as gfs:
        asia = gfs.isel(time=0).sel(lat=slice(60, 15), lon=slice(95, 160))[["orog", "sp", "t"]].load()
    truth = asia.sp.values / 100
    above_ground = np.where(asia.level.values[:, None, None] <= truth, asia.t.values, np.nan)
    high = asia.orog.values > 1500

    standard = thermo.surface_pressure_from_elevation(asia.orog.values)
    estimate = thermo.surface_pressure_from_elevation(asia.orog.values, asia.level.values, above_ground)

    assert np.abs(estimate - truth)[high].mean() < 4 < np.abs(standard - truth)[high].mean()


def test_a_missing_or_cold_profile_gives_the_standard_atmosphere():
    profiles = np.stack([np.full(5, np.nan), TEMPERATURE - 50], axis=1)
    estimate = thermo.surface_pressure_from_elevation(np.array([1000.0, 1000.0]), PRESSURE, profiles)
    assert estimate == pytest.approx(898.75, abs=0.01)


@pytest.mark.parametrize("wrap", [np.asarray, xr.DataArray])
def test_float32_and_missing_values_pass_through(wrap):
    pressure, temperature, small = (wrap(np.float32([value, np.nan])) for value in (850, 280, 0.5))
    results = [
        thermo.saturation_mixing_ratio(pressure, temperature),
        thermo.relative_humidity_from_mixing_ratio(pressure, temperature, small),
        thermo.mixing_ratio_from_relative_humidity(pressure, temperature, small),
        thermo.mixing_ratio_from_specific_humidity(small),
        thermo.flight_level_from_pressure(pressure),
        thermo.surface_pressure_from_elevation(pressure),
        thermo.surface_pressure_from_elevation(pressure, np.array([700.0]), np.float32([[290, 290]])),
    ]
    for result in results:
        assert type(result) is type(pressure)
        assert result.dtype == np.float32
        assert np.isnan(np.asarray(result)).tolist() == [False, True]
