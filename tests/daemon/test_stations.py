"""The life of a station's month, as an operator and a reader of the store see it."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest

from tests.daemon.rig import STATION

MARCH, APRIL = (datetime(2024, month, 1, tzinfo=UTC) for month in (3, 4))
YEAR = {"pipeline": "stations", "start": datetime(2024, 1, 1, tzinfo=UTC)}


def table(name="A", offset="+00:00"):
    return STATION.format(name, name, 28.4, 87.0, 4298, offset)


def write(rig, start, hours, name="A.csv", without=slice(0)):
    """Hourly air temperature that is a function of the stamp, so that files agree where they overlap."""
    ends = pd.date_range(start, periods=hours, freq="h", name="TIMESTAMP_END")
    air = pd.Series(np.round(5 + 8 * np.sin(ends.hour / 3.82) + np.sin(ends.day_of_year), 2), ends, name="TA")
    air.drop(ends[without]).to_csv(rig.inbox / name, date_format="%Y%m%d%H%M")
    return air


def month(rig, start=MARCH, station="A"):
    return rig.product(start, "stations", station)


@pytest.fixture
def air(rig):
    """Ten days of March with a gap of five hours, published."""
    written = write(rig.configure(table()), "2024-03-01 01:00", 240, without=slice(100, 105))
    rig.run()
    return written


def test_late_rows_replace_a_fill_and_observations_outlive_their_file(rig, air):
    gap = {"time": air.index[100:105]}
    assert (month(rig).Ta_flag.sel(gap) & 1).all()
    np.testing.assert_allclose(month(rig).Ta.sel(gap), air.iloc[100:105], atol=1.5)
    (rig.inbox / "A.csv").unlink()
    write(rig, air.index[98], 10, "A_resent.csv")
    rig.run()
    np.testing.assert_allclose(month(rig).Ta.sel(time=air.index), air, atol=1e-5)
    assert rig.metric("opsd_station_last_observation_timestamp_seconds") == air.index[-1].timestamp()
    write(rig, air.index[98], 10, "A_resent.csv")
    assert rig.run().events("product_published") == []


def test_a_corrected_offset_makes_history_stale_and_leaves_no_second_copy(rig, air):
    rig.configure(table(offset="+08:00")).run()
    assert (month(rig).revision, bool(rig.explain(MARCH, "stations")["stale"])) == (1, True)
    (rig.inbox / "A.csv").unlink()
    rig.reprocess("--wait", **YEAR)
    assert rig.revisions("stations") == {"202402": 1, "202403": 2}
    assert float(month(rig).Ta.sel(time=air.index[50] - pd.Timedelta(hours=8))) == pytest.approx(air.iloc[50])
    assert month(rig).Ta_observed.count() == 235 - 8
    rig.configure(table()).reprocess("--wait", **YEAR)
    assert rig.revisions("stations") == {"202403": 3}


def test_a_bad_file_or_a_withdrawal_touches_one_station_only(rig, air):
    rig.configure(table() + table("B"))
    write(rig, "2024-04-01 01:00", 48, "B.csv")
    (rig.inbox / "A_notes.txt").write_text("Battery changed.\n")
    (refusal,) = rig.run().events("input_refused")
    assert (refusal["station"], refusal["file"]) == ("A", str(rig.inbox / "A_notes.txt"))
    assert (rig.latest("stations")["station"], month(rig).revision) == ("B", 1)
    rig.opsd("withdraw", "stations", "--station", "B", "--from", MARCH, "--to", rig.now, "--reason", "moved")
    assert (rig.latest("stations")["station"], rig.latest("stations/B")) == ("A", None)
    rig.reprocess("--station", "B", "--wait", **YEAR)
    assert (month(rig, APRIL, "B").revision, month(rig).revision) == (2, 1)


def test_a_rebuilt_ledger_rereads_the_files_and_republishes_nothing(rig, air):
    rig.configure(table(), state_dir="new").opsd("ledger", "rebuild", "--take-over")
    assert rig.run().events("product_published") == []
    write(rig, air.index[0], 241)
    rig.run()
    assert (month(rig).revision, int(month(rig).Ta_observed.count())) == (2, 241)


def test_rows_dated_years_ahead_are_set_aside_and_said_so(rig, air):
    write(rig, "2045-03-01 01:00", 48, "A_later.csv")
    (warning,) = rig.run().events("input_noted")
    assert "48 rows from 2045-03-01T01:00 to 2045-03-03T00:00 are set aside" in str(warning)
    assert (rig.revisions("stations"), rig.latest("stations/A")["slot"][:7]) == ({"202403": 1}, "2024-03")
    assert rig.metric("opsd_station_last_observation_timestamp_seconds") == air.index[-1].timestamp()
