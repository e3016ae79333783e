"""Whatever happens to a logger's clock and files, no stored row is lost and the true ones are published."""

from datetime import UTC

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsd.errors import BadInputError
from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.pipelines.stations import prepare
from opsd.pipelines.stations.stored.scene import Stored
from opsd.pipelines.stations.variables import Flag
from tests.pipelines.stations.station import Station, weather

ROWS = weather("2024-01-25 01:00", 400, "1h")[["Ta", "RH", "WS"]]
HOUR = pd.Timedelta("1h")


def lines(rows):
    return rows.to_csv(header=False)


def shifted(rows, hours):
    return rows.set_axis(rows.index + hours * HOUR)


def assert_published(station, expected, conflicts=0):
    hours = station.hours()
    observed = hours.Ta_observed.dropna()
    assert list(observed.index) == list(expected.index)
    np.testing.assert_allclose(observed, expected.Ta, atol=1e-4)
    assert (hours.Ta_flag & Flag.CONFLICT.value > 0).sum() == conflicts


def facts(station):
    return {
        (digest, rows.origins[origin], read, mark)
        for scene in station.scenes.values()
        for rows in Stored.from_scene(scene).blocks
        for digest, origin, read, mark in zip(rows.digests, rows.origin, rows.read, rows.marks, strict=True)
    }


def read_again(station, name="log.csv"):
    """As after a rebuilt ledger. That must add nothing."""
    station.cursors = {}
    assert not station.read(station.folder / name).last.scenes
    return station


def at(station, moment):
    station.now = moment.to_pydatetime().replace(tzinfo=UTC)
    return station


@pytest.fixture
def station(tmp_path):
    return Station(tmp_path).write(ROWS[:240].to_csv())


@pytest.mark.parametrize("hours", [1, 24, 56, 56.25, 24 * 8790])
@pytest.mark.parametrize("arrival", ["at once", "row by row", "rotated", "rolling"])
def test_a_clock_that_runs_back_overwrites_nothing(station, hours, arrival):
    wrong = shifted(ROWS[240 : 240 + min(int(hours), 12)], -hours)
    if arrival == "at once":
        station.write(lines(wrong), mode="ab")
    elif arrival == "rotated":
        station.write(wrong[:1].to_csv()).write(lines(wrong[1:]), mode="ab")
    for count in range(1, len(wrong) + 1):
        if arrival == "row by row":
            station.write(lines(wrong[count - 1 : count]), mode="ab")
        elif arrival == "rolling":
            station.write(pd.concat([ROWS[230 + count : 240], wrong[:count]]).to_csv())
    assert any("the clock ran back" in note for note in station.notes)
    assert_published(read_again(station), ROWS[:240])
    assert len(facts(station)) == 240 + len(wrong)
    assert_published(station.write(lines(ROWS[260:]), mode="ab"), ROWS.drop(ROWS.index[240:260]))


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_new_program_with_a_wrong_clock_overwrites_nothing(station, mode):
    station.write(shifted(ROWS[240:264], -48).assign(BattV=12.7).to_csv(), mode=mode)
    assert any("the clock ran back" in note for note in station.last.notes)
    assert_published(read_again(station), ROWS[:240])


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_column_that_follows_the_clock_does_not_vouch_for_it(tmp_path, mode):
    right, wrong = (
        rows.assign(SunElev=rows.index.hour) for rows in (ROWS[:240], shifted(ROWS[240:264], -48))
    )
    station = Station(tmp_path).write(right.to_csv()).write(wrong.to_csv(header=mode == "wb"), mode=mode)
    assert_published(read_again(station), ROWS[:240])


def test_a_logger_that_restarts_at_its_first_stamp_overwrites_nothing(tmp_path):
    station, wrong = Station(tmp_path).write(ROWS[:60].to_csv()), shifted(ROWS[100:160], -100)
    station.write(wrong[:24].to_csv()).write(lines(wrong[24:]), mode="ab")
    assert_published(station, ROWS[:60])


def test_a_recalibrated_file_may_arrive_in_parts(station):
    corrected = ROWS[:240] + 0.5
    assert_published(
        station.write(corrected[:50].to_csv()).write(lines(corrected[50:]), mode="ab"), corrected
    )


def test_another_file_with_other_weather_is_reported(station):
    station.write(shifted(ROWS[240:264], -48).to_csv(), "log_2.csv")
    assert "24 rows give other weather for times that were measured already" in station.last.notes[0]


def test_a_clock_that_runs_back_on_to_yesterdays_file_overwrites_nothing(station):
    station.write(pd.concat([ROWS[240:250], shifted(ROWS[250:264], -56)]).to_csv(), "today.csv")
    assert_published(read_again(station, "today.csv"), ROWS[:250])


@pytest.mark.parametrize("hours", [3, 20, 144])
@pytest.mark.parametrize("first", [240, 230])
def test_a_rotated_file_with_a_stray_stamp_erases_nothing(station, hours, first):
    stray = shifted(ROWS[first : first + 1], -hours)
    station.write(pd.concat([stray, ROWS[first + 1 : 264]]).to_csv())
    assert_published(read_again(station), ROWS[:264].drop(ROWS.index[240:241] if first == 240 else []))


CORRECTIONS = {
    "one column": ROWS[:240].assign(Ta=ROWS.Ta + 1),
    "every column": ROWS[:240] + 0.5,
    "one column of the last days": ROWS[200:240].assign(Ta=ROWS.Ta + 1),
    "the last row of a rolling window": pd.concat([ROWS[230:239], ROWS[239:240] + 0.5, ROWS[240:241]]),
    "a column more": ROWS[100:240].assign(Ta=ROWS.Ta + 1, P=1000),
    "a column more and all others": (ROWS[:240] + 0.5).assign(P=1000),
    "the stamps": shifted(ROWS[100:240], 2),
}


@pytest.mark.parametrize("corrected", CORRECTIONS.values(), ids=CORRECTIONS)
def test_a_correction_wins_and_the_earlier_rows_stay_stored(station, corrected):
    before = facts(station)
    station.write(corrected.to_csv())
    assert_published(read_again(station), corrected.combine_first(ROWS[:240]))
    assert before < facts(station)


def test_a_file_that_is_read_by_other_settings_replaces_its_rows(tmp_path):
    both = pd.concat([(ROWS + 0.5).assign(site="A"), ROWS[50:].assign(site="B")])
    station = Station(tmp_path, where={"site": "A"}).write(both.to_csv())
    station.configure(where={"site": "B"}).read(tmp_path / "log.csv")
    assert_published(station, pd.concat([ROWS[:50] + 0.5, ROWS[50:]]))


def test_a_corrected_row_may_be_appended(station):
    corrected = ROWS[100:101].assign(Ta=3.21)
    station.write(lines(corrected), mode="ab")
    assert_published(read_again(station), corrected.combine_first(ROWS[:240]))


def test_rows_that_a_correction_dropped_come_back_with_the_file(station):
    holed = ROWS[:240].drop(ROWS.index[50:60])
    assert_published(station.write(holed.to_csv()), holed)
    assert "10 rows from 2024-01-27T03:00 to 2024-01-27T12:00 have lost values" in station.last.notes[0]
    assert_published(station.write(ROWS[:240].to_csv()), ROWS[:240])


@pytest.mark.parametrize(
    "damage", ["\0" * 900, "g?rbled,1,2,3\n", lines(ROWS[190:226] * np.nan)], ids=range(3)
)
def test_a_damaged_part_of_a_rewritten_file_takes_no_row_out(station, damage):
    station.write(ROWS[:190].to_csv() + damage + lines(ROWS[226:250]))
    assert_published(read_again(station), ROWS[:250])


def test_a_variable_outlives_its_column(station):
    exported = ROWS[:250].drop(columns="Ta").assign(RH=ROWS.RH - 1)
    assert_published(read_again(station.write(exported.to_csv())), ROWS[:240])
    hours = station.hours()
    np.testing.assert_allclose(hours.RH_observed, exported.RH, atol=1e-4)
    assert not (hours.RH_flag & Flag.CONFLICT.value).any()
    assert_published(station.write(ROWS.to_csv()), ROWS)


def test_values_that_a_correction_blanks_are_counted(station):
    station.write(ROWS[:240].assign(Ta=ROWS.Ta[:230]).to_csv())
    assert_published(station, ROWS[:230])
    assert "10 rows from 2024-02-03T15:00 to 2024-02-04T00:00 have lost values" in station.last.notes[0]


def test_rows_that_were_set_aside_count_from_a_file_of_their_own(station):
    other = ROWS[100:103] + 0.5
    station.write(lines(other), mode="ab").write(other.to_csv(), "mended.csv")
    assert_published(station, other.combine_first(ROWS[:240]), conflicts=3)


ORDERS = {
    "newest first": ROWS[::-1],
    "shuffled": ROWS.sample(frac=1, random_state=0),
    "halves swapped": pd.concat([ROWS[200:], ROWS[:200]]),
    "a gap filled later": pd.concat([ROWS[:100], ROWS[150:], ROWS[100:150]]),
    "collected twice": pd.concat([ROWS[:300], ROWS[250:]]),
    "two rows swapped": ROWS.iloc[np.r_[:100, 101, 100, 102:400]],
}


@pytest.mark.parametrize("rows", ORDERS.values(), ids=ORDERS)
def test_sound_rows_count_in_any_order(tmp_path, rows):
    station = Station(tmp_path).write(rows.to_csv())
    assert_published(station, ROWS)
    assert not [note for note in station.notes if "set aside" in note or "replaced" in note]


def test_a_clock_that_jumped_ahead_and_came_back_costs_only_those_rows(station):
    station.write(lines(shifted(ROWS[240:243], 50)), mode="ab").write(lines(ROWS[243:]), mode="ab")
    assert_published(read_again(station), ROWS.drop(ROWS.index[240:243]))


@pytest.mark.parametrize("start", ["1970-01-01 01:00", "2000-01-01 01:00", "2025-06-01 01:00", "2045-03-01"])
def test_rows_from_before_the_clock_was_set_make_no_product(tmp_path, start):
    unset = weather(start, 5, "1h")[ROWS.columns]
    station = Station(tmp_path).write(unset.to_csv()).write(lines(ROWS), mode="ab")
    assert any("set aside" in note for note in station.last.notes)
    assert_published(read_again(station), ROWS)


def test_rows_of_the_future_stay_out_even_when_their_time_comes(tmp_path):
    station = at(Station(tmp_path), ROWS.index[239]).write(ROWS[:240].to_csv())
    station.write(lines(shifted(ROWS[:2], 360)), mode="ab")
    assert "dated in the future" in station.last.notes[0]
    assert (station.last.months, station.last.newest_observation) == (frozenset(), station.now)
    assert_published(read_again(at(station, ROWS.index[-1])), ROWS[:240])
    assert_published(station.write(lines(ROWS[300:]), mode="ab"), ROWS.drop(ROWS.index[240:300]))


def test_a_mended_offset_brings_rows_out_of_the_future(tmp_path):
    station = at(Station(tmp_path), ROWS.index[-1] - 8 * HOUR).write(ROWS.to_csv())
    assert_published(station, ROWS[:-8])
    assert_published(station.configure(utc_offset="+08:00"), shifted(ROWS, -8))


@pytest.mark.parametrize("read_before_the_correction", [True, False])
@pytest.mark.parametrize("folders", [("a", "b"), ("b", "a")])
def test_a_correction_in_a_moved_folder_wins(tmp_path, folders, read_before_the_correction):
    old, new = (f"{folder}/log.csv" for folder in folders)
    wrong = ROWS.assign(Ta=ROWS.Ta + 3).to_csv()
    station = Station(tmp_path).write(wrong, old)
    if read_before_the_correction:
        station.write(wrong, new)
    assert_published(read_again(station.write(ROWS.to_csv(), new), old), ROWS)


def test_a_correction_beats_a_backup_of_the_file(station):
    corrected = ROWS[:240].assign(Ta=ROWS.Ta + 1)
    assert_published(station.write(ROWS[:240].to_csv(), "log.csv.1").write(corrected.to_csv()), corrected)


def test_two_loggers_files_of_one_name_still_conflict(tmp_path):
    station = Station(tmp_path).write(ROWS.to_csv(), "b/log.csv").write((ROWS + 0.5).to_csv(), "a/log.csv")
    assert_published(station, ROWS, conflicts=len(ROWS))


def test_a_forgotten_file_stays_out_whatever_it_brings_until_that_is_undone(station):
    foreign = weather("2024-01-25 01:00", 1000, "1h")[ROWS.columns] - 0.5
    before = facts(station.write(foreign[:300].to_csv(), "other.csv"))
    assert_published(station.forget("other.csv"), ROWS[:240])
    assert before == facts(station)
    assert {month.month for month in station.last.months} >= {1, 2}
    station.write(lines(foreign[300:]), "other.csv", "ab").write(foreign.to_csv(), "moved/other.csv")
    assert any("opsd forget Test --file other.csv --undo" in note for note in station.last.notes)
    assert_published(read_again(station, "other.csv"), ROWS[:240])
    station.forget("other.csv", undo=True)
    station.months |= station.last.months
    assert_published(station, foreign, conflicts=240)


def test_a_rotated_copy_of_a_forgotten_file_stays_out_but_a_mended_one_counts(station):
    foreign = ROWS[230:] + 0.5
    station.write(foreign[:-2].to_csv(), "other.csv").forget("other.csv").write(
        foreign.to_csv(), "other_1.csv"
    )
    assert any("--file other_1.csv --undo" in note for note in station.last.notes)
    assert_published(station, ROWS[:240])
    mended = pd.concat([ROWS[230:250], foreign[20:]])
    assert_published(station.write(mended.to_csv(), "mended.csv"), mended.combine_first(ROWS[:240]))


def test_forgetting_a_copy_leaves_the_original(station):
    assert_published(station.write(ROWS[:240].to_csv(), "copy.csv").forget("copy.csv"), ROWS[:240])


def test_a_path_forgets_one_of_two_files_of_a_name(station):
    station.write((ROWS + 0.5).to_csv(), "z/log.csv").forget(str(station.folder / "z/log.csv"))
    assert_published(station, ROWS[:240])


def test_forgetting_changes_the_scenes_digest_and_survives_storage(station):
    digest = values_digest(station.scenes["202401"])
    station.scenes = {
        label: from_bytes(to_bytes(one)) for label, one in station.forget("log.csv").scenes.items()
    }
    assert values_digest(station.scenes["202401"]) != digest
    assert not station.products()


def test_forgetting_an_unknown_file_says_which_there_are(station):
    with pytest.raises(BadInputError, match=r"no row of Test comes from a file 'lgo\.csv'.* log\.csv"):
        station.forget("lgo.csv")


def test_two_copies_of_a_scene_merge_to_all_that_either_has(station):
    backup = dict(station.scenes)
    station.write(ROWS[240:300].to_csv(), "b.csv").write((ROWS[:9] + 1).to_csv(), "z.csv").forget("z.csv")
    in_store, station.scenes = station.scenes, backup
    unsent, station.scenes = station.write(ROWS[300:].to_csv(), "c.csv").scenes, in_store
    for label, scene in unsent.items():
        station.scenes |= prepare.merge(scene, label, station.scenes, station.settings).scenes
        assert not prepare.merge(scene, label, station.scenes, station.settings).scenes
    assert_published(station, ROWS)


def test_a_scene_has_a_format_that_the_first_release_refuses(station):
    # That release would take every version of a row for a row, and write the scene back without its marks.
    assert from_bytes(to_bytes(station.scenes["202401"])).opsd_format_version > 1


def test_a_scene_of_format_1_is_added_to_and_loses_its_future(station):
    station.write(lines(weather("2045-03-01", 3, "1h")[ROWS.columns]), mode="ab")
    station.scenes = {
        label: one.drop_vars(["read", "mark", "decisions"]) for label, one in station.scenes.items()
    }
    station.months.add(pd.Timestamp("2045-03-01", tz=UTC).to_pydatetime())
    assert_published(station, ROWS[:240])
    corrected = ROWS.assign(Ta=ROWS.Ta + 1)
    assert_published(station.write(corrected.to_csv()), corrected)
    assert len(facts(station)) == 240 + 3 + len(ROWS)


EVENTS = st.tuples(
    st.sampled_from(["append", "rotate", "reset", "stray", "future", "correct", "move", "rebuild"]),
    st.integers(1, 20),
)


@given(st.lists(EVENTS, min_size=4, max_size=12))
def test_any_history_of_a_logger_publishes_its_true_rows(tmp_path_factory, events):
    station = Station(tmp_path_factory.mktemp("logger"))
    # The file's rows, and whether each has its true stamp.
    file, truth = ROWS[:150].assign(sound=True), ROWS[:150]
    folder, done, stored = 0, 150, set()
    for event, count in [("rebuild", 0), *events]:
        coming = ROWS[done : done + count].assign(sound=True)
        if event == "append":
            file, truth = pd.concat([file, coming]), pd.concat([truth, coming])
        elif event == "rotate":
            file, truth = coming, pd.concat([truth, coming])
        elif event in ("reset", "stray"):
            # On to the first 150 hours, which are all measured.
            back = shifted(coming if event == "reset" else coming[:1], 100 - done).assign(sound=False)
            file = pd.concat([file, back])
        elif event == "future":
            file = pd.concat([file, shifted(coming, 24 * 30 * count).assign(sound=False)])
        elif event == "correct":
            file = file.assign(Ta=file.Ta + 0.25 * file.sound)
            truth = file[file.sound].combine_first(truth)
        elif event == "move":
            folder = (folder + count) % 7
        else:
            station.cursors = {}
        done += count
        at(station, ROWS.index[done]).write(file[ROWS.columns].to_csv(), f"{folder}/log.csv")
        assert stored <= (stored := facts(station))
    observed = station.hours().Ta_observed.dropna()
    assert list(observed.index) == list(truth.index)
    np.testing.assert_allclose(observed, truth.Ta, atol=1e-4)
