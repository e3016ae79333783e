import numpy as np
import pytest
import xarray as xr

from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles.pipeline import CHANNELS, identify, input_sets
from opsd.pipelines.profiles.prepare import assemble
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.processing.batch import prepare_files
from opsd.simulate import ami
from tests.imagers.granules import BOX, NODES, SECTOR, SLOT, kelvin, read, write

NAME = "gk2a_ami_le1b_ir105_fd020ge_202501150600.nc"


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hour")
    return {kind: read(write(kind, folder)) for kind in input_sets(BOX)[0].kinds}


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (NAME, "ir105"),
        (NAME.upper(), "ir105"),
        ("gk2a_ami_le2_tqprof_ko020lc_202501150600.nc", "tqprof"),
        ("gk2a_ami_le2_cld_ela020ge_202501150600.nc", "cld"),
    ],
)
def test_names_give_kind_and_hour_and_all_rank_alike(name, kind):
    granule = identify(name, BOX)
    assert (granule.kind, granule.identity, granule.slot, granule.rank) == (kind, name.lower(), SLOT, 0)


@pytest.mark.parametrize(
    "name",
    [
        NAME.replace("ir105", "vi006"),
        NAME.replace("le1b_ir105", "le2_fog"),
        NAME.replace("0600", "0610"),
        NAME.replace("0600", "2500"),
        NAME.replace(".nc", ".srv.png"),
        f"{NAME}.part",
        f".{NAME}",
    ],
)
def test_other_products_times_and_temporary_names_are_passed_over(name):
    assert identify(name, BOX) is None


def test_a_scene_keeps_what_was_read_and_survives_the_archive(parts):
    scene = assemble(parts, None, SLOT, BOX)
    assert tuple(scene.channel.values) == CHANNELS
    assert (scene.satellite, scene.sub_satellite_longitude, scene.coverage, scene.scan) == (
        "GK2A",
        128.2,
        1,
        "ELA",
    )
    for channel in CHANNELS:
        kept = scene["brightness_temperature"].sel(channel=channel)
        np.testing.assert_allclose(kept, parts[channel][channel], atol=0.0005, rtol=0)
    for name, atol, rtol in (
        ("air_temperature", 0.0051, 0),
        ("mixing_ratio", 0, 5e-4),
        ("relative_humidity", 0.0051, 0),
    ):
        np.testing.assert_allclose(scene[name], parts["tqprof"][name], atol=atol, rtol=rtol)
    assert values_digest(from_bytes(to_bytes(scene))) == values_digest(scene)


def test_the_order_of_arrival_changes_nothing(parts):
    scene = None
    for kind in ("ir105", "tqprof", *(kind for kind in parts if kind not in ("ir105", "tqprof"))):
        scene = from_bytes(to_bytes(assemble({kind: parts[kind]}, scene, SLOT, BOX)))
    xr.testing.assert_identical(scene, from_bytes(to_bytes(assemble(parts, None, SLOT, BOX))))


def test_a_corrected_channel_patches_only_itself(parts, tmp_path):
    before = assemble(parts, None, SLOT, BOX)
    digest = values_digest(before)
    corrected = read(ami.write_channel(tmp_path, SLOT, "wv069", lambda lat, lon: 200 + lat + lon / 9, SECTOR))
    after = assemble({"wv069": corrected}, before, SLOT, BOX)
    expected = 200 + after.lat + after.lon / 9
    np.testing.assert_allclose(after["brightness_temperature"].sel(channel="wv069"), expected, atol=0.03)
    xr.testing.assert_identical(after.drop_sel(channel="wv069"), before.drop_sel(channel="wv069"))
    assert values_digest(before) == digest


def test_a_scene_of_another_box_is_not_patched(parts, tmp_path):
    shifted = BOX.model_copy(update={"south": 35, "north": 39})
    scene = assemble(
        {"cld": read(write("cld", tmp_path), shifted)}, assemble(parts, None, SLOT, BOX), SLOT, shifted
    )
    assert np.isnan(scene["air_temperature"]).all()


def test_a_channel_alone_makes_a_scene_without_profiles(tmp_path):
    ((_, scene),) = prepare_files(find_pipeline("profiles"), [write("ir105", tmp_path)], BOX)
    np.testing.assert_allclose(
        scene["brightness_temperature"].sel(channel="ir105"), kelvin(*NODES), atol=0.03
    )
    assert np.isnan(scene.drop_sel(channel="ir105").to_dataarray()).all()
    assert scene.coverage == 0


def test_the_real_window_alone_makes_a_scene(real_data):
    path = real_data / "gk2a" / "gk2a_ami_le1b_ir105_fd020ge_202609281200.nc"
    box = ProfileSettings(south=15, north=17, west=177, east=179)
    ((_, scene),) = prepare_files(find_pipeline("profiles"), [path], box)
    # The reference pixel at 15.7504N 178.0414E reads 287.6 K, and the window spans 284 to 295 K.
    assert 284 < scene["brightness_temperature"].sel(channel="ir105", lat=15.75, lon=178) < 295
