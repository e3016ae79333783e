import zipfile

import pytest

from opsd.registry import transfer
from opsd.registry.bundle import BadBundleError
from opsd.registry.transfer import export_bundle, unpacked
from tests.registry.bundles import make_bundle


@pytest.fixture
def exported(tmp_path):
    export_bundle(make_bundle(tmp_path), tmp_path / "model.zip")
    return tmp_path / "model.zip"


def load(registry, path):
    with unpacked(path) as folder:
        return registry.add(folder)


def test_a_bundle_keeps_its_id_through_export_and_import(registry, exported, tmp_path):
    assert load(registry, exported).id == make_bundle(tmp_path).id


@pytest.mark.parametrize("name", ["../outside", "sub/file", ".hidden", "..\\outside"])
def test_a_member_that_is_not_a_plain_name_is_refused(registry, exported, name):
    with zipfile.ZipFile(exported, "a") as archive:
        archive.writestr(name, "x")
    with pytest.raises(BadBundleError, match="no exported bundle"):
        load(registry, exported)


def test_the_unpacked_size_is_limited(registry, exported, monkeypatch):
    monkeypatch.setattr(transfer, "MAX_BYTES", 100_000)
    with zipfile.ZipFile(exported, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(200_000))
    with pytest.raises(BadBundleError, match="over the limit"):
        load(registry, exported)


def test_a_cut_or_flipped_file_is_refused_or_harmless(registry, exported):
    whole = exported.read_bytes()
    expected = load(registry, exported).id
    for at in range(0, len(whole), 3):
        for data in (whole[:at], whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]):
            exported.write_bytes(data)
            try:
                assert load(registry, exported).id == expected
            except BadBundleError:
                continue
    assert [bundle.id for bundle in registry.bundles()] == [expected]


@pytest.mark.parametrize(("old", "new"), [('"weights.txt"', '"../weights.txt"'), ("tropopause", "../up")])
def test_a_manifest_cannot_point_outside_its_folder(registry, tmp_path, old, new):
    (tmp_path / "weights.txt").write_text("weights")
    manifest = make_bundle(tmp_path).path / "manifest.json"
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(BadBundleError):
        load(registry, manifest.parent)
