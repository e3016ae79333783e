import pytest

from opsd.pipelines.profiles.infer import load_model
from tests.pipelines.profiles.archive import archive, fit_bundle


@pytest.fixture(scope="session")
def bundles(tmp_path_factory):
    return {kind: fit_bundle(tmp_path_factory.mktemp(kind), model=kind) for kind in ("lightgbm", "network")}


@pytest.fixture(scope="session")
def models(bundles):
    return {None: None, **{kind: load_model(bundle) for kind, bundle in bundles.items()}}


@pytest.fixture
def held_out_scene():
    return archive()[-1].scene().copy(deep=True)
