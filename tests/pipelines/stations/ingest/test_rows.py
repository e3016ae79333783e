"""Files that grow, repeat, rotate and disagree, and rows of any step."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsd.contract.scenes import Lazy
from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.pipelines.stations import prepare
from opsd.pipelines.stations.variables import Flag
from tests.pipelines.stations.station import Station, assert_hours, hourly, weather

ROWS = weather("2024-01-31 00:30")


def digests(station):
    return {month: values_digest(product) for month, product in station.products().items()}


@st.composite
def deliveries(draw):
    """Files that overlap and disagree, each cut at any byte into the pieces in which it grows."""
    files = {}
    for name in draw(st.lists(st.sampled_from("abcd"), min_size=2, unique=True)):
        first = draw(st.integers(0, 80))
        rows = ROWS[first : first + draw(st.integers(2, 60))] + draw(st.sampled_from([0, 0, 0.25]))
        rows = rows.drop(columns=draw(st.sampled_from([[], ["RH"]])))
        rows.iloc[:: draw(st.integers(2, 30)), 0] = draw(st.sampled_from([np.nan, -9999, 304]))
        text = rows.to_csv()
        cuts = sorted(draw(st.sets(st.integers(text.index("\n", 40) + 1, len(text)), max_size=3)))
        files[f"{name}.csv"] = [text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    return files, draw(st.permutations([name for name, pieces in files.items() for _ in pieces]))


@given(deliveries())
def test_the_result_does_not_depend_on_how_rows_arrive(tmp_path_factory, delivery):
    files, order = delivery
    whole, grown = Station(tmp_path_factory.mktemp("whole")), Station(tmp_path_factory.mktemp("grown"))
    for name in sorted(files):
        whole.write("".join(files[name]), name)
    pieces = {name: iter(own) for name, own in files.items()}
    for name in order:
        grown.write(next(pieces[name]), name, "ab")
    assert digests(grown) == digests(whole)


def test_a_conflict_goes_to_the_last_name_and_is_flagged(tmp_path):
    resent = ROWS[10:16].assign(Ta=ROWS.Ta[10:16] + np.array([1, 1, np.nan, np.nan, 300, 300]))
    hours = Station(tmp_path).write(resent.to_csv(), "b.csv").write(ROWS.to_csv(), "a.csv").hours()
    expected = hourly(ROWS)
    expected.iloc[5, 0] += 1
    assert_hours(hours, expected)
    assert list(np.flatnonzero(hours.Ta_flag == Flag.CONFLICT.value)) == [5, 7]
    assert not hours.RH_flag.any()


def test_rows_outlive_a_rotated_file(tmp_path):
    station = Station(tmp_path).write(ROWS[:31].to_csv()).write(ROWS[31:].to_csv())
    assert_hours(station.hours(), hourly(ROWS))


def test_a_rewritten_file_supersedes_its_own_rows(tmp_path):
    corrected = ROWS.assign(Ta=ROWS.Ta + 1).drop(ROWS.index[20:24])
    hours = Station(tmp_path).write(ROWS.to_csv()).write(corrected.to_csv()).hours()
    assert_hours(hours, hourly(corrected))
    assert not (hours.Ta_flag & Flag.CONFLICT.value).any()


def test_a_correction_of_the_same_length_is_seen_while_the_file_grows(tmp_path):
    text = ROWS[:90].to_csv(float_format="%07.2f")
    corrected = ROWS.copy()
    corrected.iloc[45, 0] += 1
    station = Station(tmp_path).write(text).write(corrected.to_csv(float_format="%07.2f"))
    assert_hours(station.hours(), hourly(corrected))


def test_a_repeated_file_changes_nothing(tmp_path):
    station = Station(tmp_path).write(ROWS.to_csv())
    for cursors in (station.cursors, {}):
        station.cursors = cursors
        again = station.write(ROWS.to_csv()).last
        assert not again.scenes
        assert not again.months


@pytest.mark.parametrize("cut", range(1, 56, 3))
def test_a_half_written_row_gives_no_wrong_number(tmp_path, cut):
    rows = weather(step="1h", start="2024-01-20", rows=30).assign(Rn=lambda rows: rows.Rn.abs() + 100)
    text = rows.to_csv(float_format="%.2f")
    station = Station(tmp_path).write(text[:-cut])
    hours = station.hours()[rows.columns]
    assert len(hours) >= 29
    assert not (np.abs(hours - rows) > 1e-4).any(axis=None)
    assert_hours(station.write(text[-cut:], mode="ab").hours(), rows)


def test_a_row_cut_by_a_power_failure_costs_only_itself(tmp_path):
    lines = ROWS.to_csv(quoting=2).splitlines(keepends=True)
    lines[21], lines[41] = lines[21][:9] + "\n", lines[41][:30] + "\0" * 40
    expected = hourly(ROWS)
    expected.iloc[[10, 20]] = np.nan
    station = Station(tmp_path).write("".join(lines))
    assert_hours(station.hours(), expected)


@pytest.mark.parametrize("wild", ["1990-01-01 00:00:00", "2099-12-31 10:00:00", "9999-01-01 00:00:00"])
def test_a_wild_stamp_makes_no_product(tmp_path, wild):
    station = Station(tmp_path).write(ROWS.to_csv()).write(f"{wild},1,50,1,20,1,1\n", mode="ab")
    assert [month.month for month in station.products()] == [1, 2]
    assert len(station.months) < 8
    assert station.last.newest_observation in (None, datetime(2024, 2, 2, tzinfo=UTC))


def test_one_more_hour_reads_only_its_neighbourhood(tmp_path):
    rows = pd.concat(weather(f"2023-{month:02}-01 01:00", 400, "1h") for month in range(1, 13))
    station = Station(tmp_path).write(rows[:-1].to_csv())
    with (tmp_path / "log.csv").open("a") as file:
        file.write(rows[-1:].to_csv(header=False))
    loaded = []
    station.scenes, stored = {}, station.scenes
    scenes = Lazy({k: lambda k=k: loaded.append(k) or stored[k] for k in stored})
    path = tmp_path / "log.csv"
    ingested = prepare.ingest(path, str(path), station.last.cursor, scenes, station.settings)
    assert loaded == list(ingested.scenes) == ["202312"]
    assert ingested.newest_observation == datetime(2023, 12, 17, 16, tzinfo=UTC)
    for month in ingested.months:
        prepare.month_scene(month, scenes, station.settings)
    assert set(loaded) == {"202310", "202311", "202312"}


def test_stored_scenes_give_the_same_products_under_a_corrected_offset(tmp_path):
    station = (
        Station(tmp_path)
        .write(ROWS.to_csv(), "a.csv")
        .write(ROWS.add_prefix("x").assign(WD=9).to_csv(), "b.csv")
    )
    station.scenes = {label: from_bytes(to_bytes(scene)) for label, scene in station.scenes.items()}
    assert_hours(station.configure(utc_offset="+08:00").hours(), hourly(ROWS).shift(-8, freq="h"))


def test_an_hour_belongs_to_the_month_in_which_it_starts(tmp_path):
    january, february = Station(tmp_path).write(ROWS.to_csv()).products().values()
    assert january.time[-1] == february.time_bounds[0, 0] == np.datetime64("2024-02-01")
    assert january.Ta[-1] == pytest.approx(ROWS.Ta["2024-01-31 23:30":"2024-02-01 00:00"].mean())


def test_the_step_may_change_inside_a_file(tmp_path):
    rows = weather("2024-01-20 00:10", 288, "10min")
    rows = rows[(rows.index.minute == 0) | ((rows.index > "2024-01-21") & (rows.index < "2024-01-21 12:00"))]
    assert_hours(Station(tmp_path).write(rows.to_csv()).hours(), hourly(rows))


def test_a_fractional_offset_shares_rows_between_hours(tmp_path):
    rows = weather("2024-01-20 01:00", 24, "1h")
    hours = Station(tmp_path, utc_offset="+05:45").write(rows.to_csv()).hours()
    # The hour that ends at 20:00 UTC is 00:45 to 01:45 in Nepal.
    assert hours.Ta["2024-01-19 20:00"] == pytest.approx(0.25 * rows.Ta.iloc[0] + 0.75 * rows.Ta.iloc[1])


def test_an_hour_with_too_few_samples_is_a_gap(tmp_path):
    rows = weather("2024-01-20 00:10", 36, "10min")
    rows = rows.drop(rows.index[[6, 7, 18, 19, 20]])
    hours = Station(tmp_path).write(rows.to_csv()).hours()
    assert list(hours.Ta_flag) == [0, 0, 0, Flag.GAP | Flag.TOO_FEW_SAMPLES, 0, 0]
    np.testing.assert_allclose(hours.Ta_observed, hourly(rows).Ta, rtol=1e-6)


def test_direction_is_a_vector_and_precipitation_a_sum(tmp_path):
    rows = ROWS[:6].assign(WD=[350, 30, 90, 180, 0, 180], Prec=[0.2, 1, 0, 0, 3, np.nan])
    hours = Station(tmp_path).write(rows.to_csv()).hours()
    np.testing.assert_allclose(hours[["WD", "Prec"]].T, [[10, 135, np.nan], [1.2, 0, np.nan]], rtol=1e-6)


def test_limits_and_markers_come_before_the_mean(tmp_path):
    rows = weather("2024-01-20 00:10", 18, "10min")
    faulty = rows.copy()
    faulty.iloc[[1, 7, 13], 0] = [304, -6999, -55]
    hours = Station(tmp_path, missing_values=[-55]).write(faulty.to_csv()).hours()
    assert_hours(hours, hourly(rows.drop(rows.index[[1, 7, 13]]))[["Ta"]])
