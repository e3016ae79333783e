from datetime import UTC, datetime
from itertools import pairwise

import pytest

from opsd.pipelines.tropopause.pipeline import identify
from opsd.pipelines.tropopause.settings import TropopauseSettings

DISK = "FY4A-_AGRI--_N_DISK_1047E_L1-_FDI-_MULT_NOM_20200701000000_20200701001459_4000M_V0001.HDF"
DEFAULTS = TropopauseSettings()


def starting(stamp, settings=DEFAULTS):
    return identify(DISK.replace("20200701000000", stamp), settings)


@pytest.mark.parametrize("name", [DISK, DISK.lower(), f"Z_SATE_C_BAWX_20200701001647_P_{DISK}"])
def test_every_delivery_of_a_scan_is_one_granule(name):
    granule = identify(name, DEFAULTS)
    assert (granule.identity, granule.slot) == (DISK, datetime(2020, 7, 1, tzinfo=UTC))
    assert (granule.rank, granule.fallback) == (0, False)


@pytest.mark.parametrize(
    "name",
    [
        DISK.replace("FDI-", "GEO-"),
        DISK.replace("4000M", "2000M"),
        DISK.replace("AGRI--", "GHI---"),
        DISK.replace("L1-_FDI-", "L2-_CTH-").replace("HDF", "NC"),
        DISK.replace("20200701000000", "20201301000000"),
        f"{DISK}.part",
        f"{DISK}.tmp",
        f".{DISK}",
        f"._{DISK}",
    ],
)
def test_other_products_and_temporary_names_are_passed_over(name):
    assert identify(name, DEFAULTS) is None


def test_the_nearest_scan_within_the_tolerance_ranks_first():
    stamps = ["20200630235336", "20200630234918", "20200630234500", "20200701001500", "20200701001918"]
    granules = [starting(stamp) for stamp in stamps]
    assert all(first.rank < second.rank for first, second in pairwise(granules))
    assert {(granule.slot, granule.fallback) for granule in granules} == {
        (datetime(2020, 7, 1, tzinfo=UTC), True)
    }
    assert starting("20200701002336") is None


def test_the_half_hour_sector_can_be_asked_for():
    settings = TropopauseSettings(scan_minute=30)
    granule = starting("20200630233000", settings)
    assert (granule.slot, granule.fallback) == (datetime(2020, 6, 30, 23, tzinfo=UTC), False)
    assert identify(DISK, settings) is None
    assert settings.deadline(granule.slot) == datetime(2020, 7, 1, tzinfo=UTC)
