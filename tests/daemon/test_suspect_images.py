"""Frozen and jumping imagery through the daemon."""

import h5py

from opsd.times import HOUR
from tests.daemon.rig import NOON, PROFILES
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
