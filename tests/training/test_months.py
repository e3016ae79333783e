"""A site trains in one month, and the year goes on."""

from datetime import UTC, datetime

import pytest

from opsd.contract.product import has
from opsd.pipelines.tropopause.infer import Flag
from opsd.pipelines.tropopause.settings import TROPPV, TWO_PVU
from opsd.registry.bundle import Validity, seal_bundle
from opsd.registry.registry import Registry
from opsd.simulate.scenes import samples
from opsd.times import HOUR
from tests.pipelines.tropopause.archives import fit_bundle

DECEMBER, JANUARY, FEBRUARY = (
    datetime(*month, 1, tzinfo=UTC) for month in ((2024, 12), (2025, 1), (2025, 2))
)
EDGES = [JANUARY - HOUR, JANUARY, FEBRUARY - HOUR, FEBRUARY]


@pytest.fixture(scope="module")
def december(tmp_path_factory):
    archive = samples("tropopause", [DECEMBER + 30 * step * HOUR for step in range(20)])
    return fit_bundle(archive, tmp_path_factory.mktemp("december"))


def activate(rig, bundle, surface):
    validity = Validity(simulated=True, months=(12,), satellite="FY-4A")
    kind = {"validity": validity, "surface": surface, "reach_months": 1}
    sealed = seal_bundle(bundle.path, bundle.manifest.model_copy(update=kind))
    model = Registry(rig.folder / "state" / "models").add(sealed.path).id
    rig.opsd("models", "activate", model, "--override")
    return model


def run_through(rig, hours):
    for hour in hours:
        rig.now = hour + HOUR / 3
        rig.deliver(hour)
        rig.run()


def test_a_december_model_serves_all_january_and_the_bundled_one_february(rig, december):
    own = activate(rig.configure(), december, TWO_PVU)
    run_through(rig, EDGES)
    products = [rig.product(hour) for hour in EDGES]
    assert [product.model == own for product in products] == [True, True, True, False]
    flagged = [
        [has(product.quality_flag.values, flag).all() for flag in (Flag.UNSEEN_MONTH, Flag.UNVERIFIED)]
        for product in products
    ]
    assert flagged == [[False, False], [True, False], [True, False], [False, True]]


def test_a_site_on_troppv_waits_in_february_for_its_operator(rig, december):
    activate(rig.configure(), december, TROPPV)
    run_through(rig, EDGES[2:])
    assert list(rig.revisions()) == ["20250131T2300Z"]
    assert "stands by" in rig.opsd("check", status=None).out
    reason = rig.explain(FEBRUARY)["reason"]
    assert "26-40N 70-103.75E" in reason
    *unasked, override = reason.split("`")[3].split()[1:]
    assert "cannot compare" in rig.opsd(*unasked, status=1).err
    said = rig.opsd(*unasked, override).out
    assert "surface is now 2 PVU" in said
    assert said.count("serves, flagged unverified") == 2
    rig.run()
    assert rig.product(FEBRUARY).label == "GFS 2-PVU surface"
    said = rig.opsd("models", "rollback", "tropopause").out
    assert "surface is no longer 2 PVU" in said
    assert "any imager" not in said
