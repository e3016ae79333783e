import gzip
import zipfile
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from structlog.testing import capture_logs

from opsd.formats import sondes
from opsd.formats.survey import survey
from opsd.science.grids import PRESSURE_LEVELS
from tests.formats.reference_files import fsl, igra

LEVELS = [(1, 96000, 150, -9999, 0), (0, 85000, 100, -9999, 100), (0, 70000, 0, 500, -8888)]


def read(path):
    return list(survey([path], sondes.read_soundings, range(1900, 2100)))


def written(tmp_path, text, name="a.txt"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def at(sounding, pressure):
    return sounding.profiles[:, PRESSURE_LEVELS.tolist().index(pressure)]


def test_real_igra_files(real_data):
    folder = real_data / "reference/sondes"
    found = {path.name: read(path) for path in folder.iterdir()}
    counts = {name: len(soundings) for name, soundings in found.items() if soundings}
    assert counts == {
        "AUM00011035-data.txt.gz": 321,
        "SWM00002527-data.txt": 2,
        "USM00070026-data.txt.zip": 2,
    }
    first = found["SWM00002527-data.txt"][0]
    # Released at 23:30 the evening before, from a surface at 969 hPa.
    assert (first.moment, first.lat, first.lon) == (datetime(2018, 1, 1, tzinfo=UTC), 57.6572, 12.2911)
    assert at(first, 925) == pytest.approx([275.75, 100])
    assert np.isnan(at(first, 975)).all()
    assert found["USM00070026-data.txt.zip"][0].lon < -156


def test_real_mandatory_levels_match_another_reader(real_data):
    path = real_data / "reference/sondes/AUM00011035-data.txt.gz"
    with gzip.open(path, "rt") as text:
        table = pd.read_fwf(text, colspecs=[(0, 1), (9, 15), (22, 27)], names=["kind", "p", "t"], dtype=str)
    reported = (table.kind == "1") & (table.p == "50000")
    ascent = (table.kind == "#").cumsum()[reported] - 1
    ours = np.array([at(sounding, 500)[0] for sounding in read(path)])
    assert len(ascent) == 320
    np.testing.assert_allclose(ours[ascent], table.t[reported].astype(int) / 10 + 273.15, atol=1e-4)


def test_levels_are_interpolated_in_log_pressure_and_never_extrapolated(tmp_path):
    (sounding,) = read(
        written(tmp_path, igra([*LEVELS, (0, 100000, 170, 500, 10), (0, 30000, -400, 100, -9999)]))
    )
    # Saturation is 6.11 hPa at 0 C and 12.28 hPa at 10 C.
    assert at(sounding, 850) == pytest.approx([283.15, 100 * 6.11 / 12.28], abs=0.1)
    assert at(sounding, 700) == pytest.approx([273.15, 50])
    assert at(sounding, 775)[0] == pytest.approx(283.15 - 10 * np.log(850 / 775) / np.log(850 / 700))
    present = PRESSURE_LEVELS[np.isfinite(sounding.profiles[0])]
    assert present.tolist() == [*range(950, 749, -25), 700, 300]


@pytest.mark.parametrize(("scale", "missing"), [(10, 99999), (1, 32767)])
def test_both_fsl_variants_equal_igra(tmp_path, scale, missing):
    rows = [(9, 960, 150, 150), (4, 1000, missing, missing), (4, 850, 100, 0), (6, 800, missing, missing)]
    (ours,) = read(written(tmp_path, fsl([(kind, p * scale, t, dew) for kind, p, t, dew in rows], missing)))
    (twin,) = read(written(tmp_path, igra(LEVELS[:2]), "b.txt"))
    np.testing.assert_allclose(ours.profiles, twin.profiles)
    assert (ours.site, ours.moment, ours.lat, ours.lon) == (twin.site, twin.moment, 31, 121)


@pytest.mark.parametrize(
    ("place", "expected"), [("  33.90S 70.50W", (-33.9, -70.5)), ("  39.77 104.87 ", (39.77, -104.87))]
)
def test_fsl_hemispheres(tmp_path, place, expected):
    (sounding,) = read(written(tmp_path, fsl([(9, 8500, 100, 0)], place=place)))
    assert (sounding.lat, sounding.lon) == expected


def test_windows_text_and_archives_read_alike(tmp_path):
    text = igra(LEVELS) + igra(LEVELS, when="2022 01 10 12") + igra(LEVELS, when="2022 01 10 99")
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "c.zip", "w") as archive:
        archive.writestr("c.txt", text)
    expected = [sounding.profiles for sounding in read(written(tmp_path, text))]
    assert len(expected) == 2
    written(tmp_path, "\ufeff" + text.replace(" \n", "\r\n") + "\r\n", "d.txt")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal([sounding.profiles for sounding in read(path)], expected)


@pytest.mark.parametrize(
    "spoil", [lambda t: t[:-30], lambda t: t[:-53], lambda t: t.replace("85000", "85x00")]
)
def test_a_broken_sounding_is_counted_and_the_rest_kept(tmp_path, spoil):
    path = written(tmp_path, igra(LEVELS) + spoil(igra(LEVELS, when="2022 01 10 12")))
    with capture_logs() as logs:
        assert [sounding.moment.hour for sounding in read(path)] == [0]
    assert [(log["file"], log["cause"][:4]) for log in logs] == [(str(path), "1 of")]


@pytest.mark.parametrize("name", ["a.txt.gz", "a.txt.zip"])
def test_a_cut_archive_is_logged(tmp_path, name):
    (tmp_path / name).write_bytes(gzip.compress(igra(LEVELS).encode())[:-20])
    with capture_logs() as logs:
        assert read(tmp_path / name) == []
    assert logs[0]["reason"] == "damaged"


def test_an_endless_sounding_is_refused(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(igra(LEVELS).encode() + b" " * 2**23, 1))
    with capture_logs() as logs:
        assert read(tmp_path / "a.gz") == []
    assert logs[0]["reason"] == "too_large"
