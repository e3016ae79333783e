"""The code that builds the bundled tropopause model."""

import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from opsd.pipelines.tropopause.pretrained.model import PretrainedModel
from scripts.pretraining import fitting, scoring
from scripts.pretraining.corpus import Belt
from scripts.pretraining.optics import DUST, ICE_SIZES
from scripts.pretraining.responses import Response, himawari, trapezoid
from scripts.pretraining.scenes import Imagers
from scripts.pretraining.states import NEWEST_RUN, belt, hemispheres, read_states
from scripts.pretraining.transfer import Cloud, Columns, band_radiances, brightness_temperatures

AGRI_LIMITS = [(5.8, 6.7), (6.9, 7.3), (8, 9), (10.3, 11.3), (11.5, 12.5), (13.2, 13.8)]
WINDOW, SPLIT_WINDOW = 3, 4


@pytest.fixture(scope="module")
def tables():
    if "LIBRADTRAN_DATA" not in os.environ:
        pytest.skip("LIBRADTRAN_DATA does not name libRadtran's data folder")
    return Path(os.environ["LIBRADTRAN_DATA"])


@pytest.fixture(scope="module")
def imagers(real_data, tables):
    return Imagers(real_data, tables)


@pytest.fixture(scope="module")
def states(real_data):
    return read_states(real_data)


@pytest.fixture(scope="module")
def reference(real_data):
    """400 GFS columns, and what libRadtran's own solver makes of them."""
    return xr.load_dataset(real_data / "reference/rt/gfs_profiles_bt.nc")


def computed(imagers, tables, reference, zenith=0, ice=0.0, dust=0.0):
    """In the reference's channels. `ice` lies at about 225 hPa, and `dust` at about 675 hPa."""
    profiles = [
        reference[n].to_pandas().ffill(axis=1).values[:, ::-1] for n in ("p", "t", "h2o_vmr", "o3_vmr")
    ]
    count, optics = reference.sizes["profile"], imagers.optics
    secant, black = np.full(count, 1 / np.cos(np.radians(zenith))), np.ones((count, optics.wavenumbers.size))
    top = profiles[0][:, :-1]
    small = np.full(top.shape, np.searchsorted(ICE_SIZES, 25))
    cloud = Cloud(ice * (top == 200), small, dust * (top == 650), np.full(top.shape, DUST))
    (radiances,) = band_radiances(optics, Columns(*profiles, reference.skt.values, secant, black), [cloud])
    curves = [trapezoid(*limits, 1e-4) for limits in AGRI_LIMITS] + [
        himawari(tables, b) for b in range(8, 17)
    ]
    weights = np.array([Response(curve).band_weights(optics) for curve in curves])
    return brightness_temperatures(optics, radiances @ weights.T, weights)


@pytest.mark.parametrize("zenith", [0, 65])
def test_clear_sky_agrees_with_libradtran(imagers, tables, reference, zenith):
    errors = computed(imagers, tables, reference, zenith) - reference.bt.sel(zenith=zenith).values
    assert np.sqrt((errors**2).mean(axis=0)).max() < 0.41


def test_thick_ice_shows_its_own_temperature(imagers, tables, reference):
    top = reference.t.where(reference.p == 200).max("level").values
    assert np.abs(computed(imagers, tables, reference, ice=3000)[:, WINDOW] - top).max() < 1.5


def test_thin_cirrus_and_dust_move_the_split_window_opposite_ways(imagers, tables, reference):
    def split(**particles):
        kelvin = computed(imagers, tables, reference, **particles)
        return np.median(kelvin[:, WINDOW] - kelvin[:, SPLIT_WINDOW])

    assert split(ice=8) > split() + 1
    assert split(dust=1) < split()


def test_there_are_six_runs_and_the_south_is_mirrored_into_the_other_season(states):
    assert len({state.attrs["run"] for state in states}) == 6
    assert states[-1].attrs["run"] == NEWEST_RUN
    north, south = map(belt, hemispheres(states[-1]))
    assert (north.time.dt.month, south.time.dt.month) == (11, 5)
    assert south.tropopause.sel(lat=40, lon=100) == states[-1].p_minus2pvu.sel(lat=-40, lon=100) / 100
    assert np.isfinite(north.tropopause).all()


def test_a_short_fit_is_scored_and_survives_saving(imagers, states, tmp_path):
    random, belts = np.random.default_rng(0), []
    for state in (states[1], states[-1]):
        for half in hemispheres(state):
            scenes = [imagers.observe(belt(half, random), random, plateaus) for plateaus in (True, False)]
            belts.append(
                Belt(state.attrs["run"], half.attrs["hemisphere"] == "north", scenes[:1], scenes[1:])
            )
    model = fitting.fit(belts, steps=60)
    cells = scoring.errors(PretrainedModel.load(tmp_path, model.save(tmp_path)), belts[:1])
    assert cells.equals(scoring.errors(model, belts[:1]))
    wide = scoring.summary(cells.assign(factor=scoring.spread_factor(cells)), ["case"]).loc[scoring.WIDE]
    # The tropopause's own standard deviation is about 90 hPa.
    assert wide["error"] < 60
    assert 0.85 < wide["covered"] < 0.95
