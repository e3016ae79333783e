"""Which model serves a month: the site's own, one that reaches it, or the bundled one of the same surface."""

import json

import pytest

from opsd.pipelines.tropopause.settings import TROPPV, TWO_PVU
from opsd.registry.bundle import BUNDLED, MANIFEST, Traits, open_bundle
from tests.registry.bundles import add_candidate, make_bundle

FY4B = {"satellite": "FY-4B", "longitude": 105.0}
STAND_IN = open_bundle(BUNDLED / "tropopause")


def trained(registry, surface, *months):
    bundle = add_candidate(registry, str(months), surface=surface, months=months, **FY4B)
    return registry.activate(bundle.id, "ana")


def year(registry, **traits):
    chosen = (registry.select("tropopause", Traits(month=month, **FY4B | traits)) for month in range(1, 13))
    return [bundle and bundle.id for bundle in chosen]


@pytest.fixture
def site(registry):
    registry.adopt_bundled()
    return registry


def test_a_december_model_reaches_january_and_then_the_bundled_one_serves(site):
    december = trained(site, TWO_PVU, 12).id
    assert year(site) == [december, *[STAND_IN.id] * 9, december, december]


def test_a_model_of_the_month_comes_before_a_later_one_that_only_reaches_it(site):
    january, december = trained(site, TWO_PVU, 1), trained(site, TWO_PVU, 12)
    assert year(site)[:3] == [january.id, january.id, STAND_IN.id]
    assert year(site)[11] == december.id


def test_a_site_on_troppv_takes_no_2_pvu_values_until_its_operator_says_so(site):
    december = trained(site, TROPPV, 12).id
    assert year(site) == [december, *[None] * 9, december, december]
    assert year(site, satellite="GK2A") == [None] * 12
    assert site.state_of(STAND_IN) == "standby"
    site.activate(STAND_IN.id, "ana", override=True)
    assert year(site) == [STAND_IN.id] * 12
    site.rollback("tropopause", None, "ana")
    assert year(site)[:2] == [december, None]


@pytest.mark.parametrize(("surface", "is_rival"), [(TWO_PVU, True), (TROPPV, False)])
def test_a_candidate_meets_only_models_of_its_own_surface(site, surface, is_rival):
    candidate = add_candidate(site, surface=surface, months=(12,), **FY4B)
    assert [rival.id for rival in site.rivals(candidate)] == [STAND_IN.id] * is_rival
    assert site.changes_surface(candidate) != is_rival


@pytest.mark.parametrize(
    ("label", "february"), [("MERRA-2 TROPPV", None), ("ERA5 2-PVU surface", STAND_IN.id)]
)
def test_a_format_1_model_keeps_its_surface_when_the_bundled_one_is_adopted(
    registry, tmp_path, label, february
):
    folder = make_bundle(tmp_path, months=(12,), **FY4B).path
    manifest = json.loads((folder / MANIFEST).read_text()) | {
        "format_version": 1,
        "details": {"label": label},
    }
    for newer in ("surface", "reach_months", "stand_in"):
        del manifest[newer]
    (folder / MANIFEST).write_text(json.dumps(manifest))
    own = registry.activate(registry.add(folder).id, "ana", override=True).id
    registry.adopt_bundled()
    assert [year(registry)[month - 1] for month in (12, 1, 2)] == [own, own, february]


def test_a_bundled_model_that_was_rolled_back_is_not_adopted_again(site):
    site.rollback("tropopause", None, "ana")
    site.adopt_bundled()
    assert year(site) == [None] * 12
