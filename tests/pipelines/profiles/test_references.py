import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
from structlog.testing import capture_logs

from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.profiles.training.references import match
from opsd.times import HOUR
from tests.formats.reference_files import LEVELS, era5, fsl, igra

SETTINGS = ProfileSettings(south=30, north=32, west=120, east=122)
TIMES = ["2022-01-10T00", "2022-01-10T01"]
SLOTS = [datetime(2022, 1, 10, tzinfo=UTC) + hour * HOUR for hour in range(3)]
ASCENT = [(1, 85000, 100, -9999, 100)]


def matched(folder):
    return match(list(folder.iterdir()), iter(SLOTS), SETTINGS)


def test_an_hour_is_gathered_from_files_of_both_layouts(tmp_path):
    era5(TIMES, old=True, t=293.15).to_netcdf(tmp_path / "t.nc", format="NETCDF3_64BIT")
    era5(TIMES, LEVELS[:10], q=-1e-7).to_netcdf(tmp_path / "upper.nc")
    era5(TIMES, LEVELS[10:], q=0.01).to_netcdf(tmp_path / "lower.nc")
    era5(TIMES[:1], sp=98_000).to_netcdf(tmp_path / "sp.nc")
    with capture_logs() as logs:
        loaders = pickle.loads(pickle.dumps(matched(tmp_path)))
        first, second = (load() for load in loaders.values())
    assert not logs
    assert not first.attrs
    assert first.air_temperature.shape == (27, 9, 9)
    np.testing.assert_allclose(first.mixing_ratio.sel(pressure=1000), 10.101, atol=1e-3)
    # 15.98 hPa of vapour, where saturation is 23.39 hPa.
    np.testing.assert_allclose(first.relative_humidity.sel(pressure=1000), 68.3, atol=0.2)
    assert (first.mixing_ratio.sel(pressure=100) == 0).all()
    assert (first.surface_pressure == 980).all()
    assert "surface_pressure" not in second


def test_a_lacking_level_is_reported(tmp_path):
    era5(TIMES, LEVELS[1:], t=250, q=0.001).to_netcdf(tmp_path / "a.nc")
    with capture_logs() as logs:
        assert matched(tmp_path) == {}
    assert [(log["event"], log["file"]) for log in logs] == [("reference_incomplete", str(tmp_path / "a.nc"))]


def test_sondes_of_the_hour_and_the_box_count_once(tmp_path):
    era5(TIMES, t=250, q=0.001).to_netcdf(tmp_path / "a.nc")
    (tmp_path / "igra.txt").write_text(igra(ASCENT) + igra(ASCENT, "JAM00047646", place=(36.0, 140.1)))
    (tmp_path / "fsl.txt").write_text(fsl([(9, 8500, 100, 0)]))
    first, second = (load() for load in matched(tmp_path).values())
    assert first.sonde_id.values.tolist() == ["KSM00047122"]
    # A dew point of 0 C is 6.11 hPa of vapour.
    assert first.sonde_mixing_ratio.sel(pressure=850).item() == pytest.approx(622 * 6.11 / 843.89, abs=0.01)
    assert "sonde" not in second.dims


@pytest.mark.parametrize("simulated", [False, True])
def test_real_and_simulated_files_never_mix(tmp_path, simulated):
    mark = {"opsd_simulated": "true"}
    era5(TIMES, t=250, q=0.001).assign_attrs(mark if simulated else {}).to_netcdf(tmp_path / "a.nc")
    era5(TIMES, sp=98_000).assign_attrs({} if simulated else mark).to_netcdf(tmp_path / "b.nc")
    (tmp_path / "c.txt").write_text(igra(ASCENT, source="ncdc-gts" if simulated else "opsd-sim"))
    reference = matched(tmp_path)[SLOTS[0]]()
    assert ("opsd_simulated" in reference.attrs) == simulated
    assert set(reference) == {"air_temperature", "mixing_ratio", "relative_humidity"}
