import pytest

from opsd.pipelines.tropopause import infer
from opsd.registry.bundle import BUNDLED, open_bundle
from tests.pipelines.tropopause.archives import fit_model, simulated


@pytest.fixture(scope="session")
def bundle():
    return open_bundle(BUNDLED / "tropopause")


@pytest.fixture(scope="session")
def model(bundle):
    return infer.load_model(bundle)


@pytest.fixture(scope="session")
def archive():
    """36 scenes of one January, far enough apart to show different weather."""
    return simulated(36, 19)


@pytest.fixture(scope="session")
def site_model(archive, tmp_path_factory):
    return fit_model(archive, tmp_path_factory.mktemp("site"), pretrained=False)


@pytest.fixture
def scene(archive):
    return archive[0].scene().copy(deep=True)
