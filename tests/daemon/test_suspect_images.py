"""Frozen and jumping imagery through the daemon."""

import shutil
from functools import partial

import h5py
import numpy as np
import pytest

from opsd.config import load_config
from opsd.contract.scenes import _summaries
from opsd.pipelines import find_pipeline
from opsd.series import Series
from opsd.simulate.files import simulate
from opsd.times import HOUR
from opsd.training.error_sums import tally_model
from opsd.training.samples import Inventory
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, granules
from tests.pipelines.profiles import archive
from tests.pipelines.profiles.stand_in import activate_stand_in


def suspect_share(product):
    flag = product.quality_flag
    mask = dict(zip(flag.flag_meanings.split(), flag.flag_masks, strict=True))["suspect_image"]
    return float((flag.astype(int) & mask > 0).mean())


def test_profiles_are_not_refined_with_a_frozen_channel(rig):
    activate_stand_in(rig.configure(PROFILES))
    (old,) = (path for path in rig.deliver(NOON - HOUR, "profiles") if "wv069" in path.name)
    (new,) = (path for path in rig.deliver(NOON, "profiles") if "wv069" in path.name)
    with h5py.File(old) as source, h5py.File(new, "r+") as file:
        file["image_pixel_values"][:] = source["image_pixel_values"][:]
    rig.run()
    sound, frozen = (rig.product(hour, "profiles") for hour in (NOON - HOUR, NOON))
    assert (suspect_share(sound), sound.refinement) == (0, "lightgbm")
    assert (suspect_share(frozen), frozen.refinement) == (1, "none")
    assert rig.explain(NOON, "profiles")["degraded"] == frozen.suspect_image
    assert frozen.suspect_image == "frozen: wv069 as in the scan of 2025-01-15T11:00Z"


def recalibrate(path, kelvin):
    with h5py.File(path, "r+") as file:
        file["CALChannel12"][:] += kelvin


@pytest.mark.parametrize("order", [(3, 2, 1, 0), (0, 1, 2, 3), (1, 3, 0, 2)])
def test_the_order_of_arrival_does_not_change_which_hours_are_suspect(rig, order):
    """By their age: 4 and 3 are sound, 2 is 10 K off in one channel, 1 is sound, and 0 repeats 4."""
    (oldest,) = granules("tropopause", NOON - 4 * HOUR)
    for age in (*order, 4):
        (path,) = rig.deliver(NOON - age * HOUR)
        if age == 2:
            recalibrate(path, 10)
        if age == 0:
            with h5py.File(oldest) as source, h5py.File(path, "r+") as file:
                file["NOMChannel09"][:] = source["NOMChannel09"][:]
        rig.run()
    products = [rig.product(NOON - age * HOUR) for age in (4, 3, 2, 1, 0)]
    assert list(map(suspect_share, products)) == [0, 0, 1, 0, 1]
    assert products[2].suspect_image == "jumped: C12 by up to 10 K against the hours before"
    assert products[4].suspect_image == "frozen: C09 as in the scan of 2025-01-15T08:00Z"


def test_a_sound_hour_is_not_revised_by_earlier_ones_nor_failed_by_their_loss(rig):
    rig.deliver(NOON - HOUR)
    rig.run()
    rig.deliver(NOON - 2 * HOUR)
    rig.run()
    assert set(rig.revisions().values()) == {1}
    next(rig.folder.glob("store/scenes/**/*T1000Z.nc")).unlink()
    shutil.rmtree(rig.folder / "state/blobs")
    _summaries.cache_clear()
    rig.deliver()
    rig.run()
    assert suspect_share(rig.product()) == 0


def test_hours_are_judged_again_only_after_catching_up(rig):
    for age in range(2, 6):
        rig.deliver(NOON - age * HOUR)
    hours = [run["slot"][11:13] for run in rig.run().events("run_finished")]
    assert (hours[:4], set(hours[4:])) == (["10", "09", "08", "07"], {"08", "09", "10"})


def test_nothing_is_learnt_from_a_suspect_hour(rig):
    rig.configure(TROPOPAUSE + 'references = ["references"]')
    simulate("tropopause", NOON - HOUR, NOON + HOUR, rig.folder, granules=False)
    rig.deliver(NOON - HOUR)
    recalibrate(*rig.deliver(), 10)
    rig.run()
    sound, bad = Inventory(load_config(rig.path), Series("tropopause", "")).samples
    assert np.isfinite(sound.scene().brightness_temperature).all()
    assert np.isnan(bad.scene().brightness_temperature).all()
    assert bad.scene().satellite == "FY-4A"


def test_profiles_are_trained_and_scored_past_such_an_hour(tmp_path):
    blank = partial(archive.edited, scene=lambda scene: scene.where(False))
    hours = [blank(sample) if at % 3 == 0 else sample for at, sample in enumerate(archive.archive())]
    pipeline, bundle = find_pipeline("profiles"), archive.fit_bundle(tmp_path, hours)
    model = pipeline.serving().load_model(bundle)
    of_blank, of_sound = tally_model(pipeline, model, hours[:2], archive.job_in(tmp_path), "scoring")
    assert of_blank == {}
    assert np.isfinite(of_sound["air_temperature"]).all()
