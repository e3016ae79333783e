import json
import pickle
from datetime import UTC, datetime

import numpy as np
import pytest
import xarray as xr
from structlog.testing import capture_logs
from typer.testing import CliRunner

from opsd.cli.main import app
from opsd.errors import UsageError
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.pipelines.tropopause.settings import TropopauseSettings
from opsd.processing.batch import prepare_files
from opsd.processing.make import traits_of
from opsd.simulate.files import simulate
from opsd.simulate.scenes import samples
from opsd.times import HOUR

SLOT = datetime(2022, 1, 10, tzinfo=UTC)
KOREA = ProfileSettings(south=33, north=39, west=124, east=131)
# Root-mean-square differences. Two draws of the instrument's noise alone differ by 0.25 K.
TOLERANCES = {
    "brightness_temperature": 0.45,
    "air_temperature": 0.1,
    "mixing_ratio": 0.05,
    "relative_humidity": 0.6,
    "cloud_mask": 0.15,
    "tropopause_pressure": 1.5,
}


def run(*arguments):
    return CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "settings", "satellite"),
    [
        ("tropopause", TropopauseSettings(), "FY-4A"),
        ("tropopause", TropopauseSettings(scan_minute=30, label="era5"), "FY-4B"),
        ("tropopause", TropopauseSettings(south=31.2, north=42, west=121, east=133, label="era5"), "FY-4B"),
        ("tropopause", TropopauseSettings(south=33, north=39, west=124, east=131, scan_minute=30), "GK2A"),
        ("profiles", KOREA, "GK2A"),
    ],
)
def test_files_give_the_direct_sample(tmp_path, name, settings, satellite):
    pipeline = find_pipeline(name)
    written = simulate(name, SLOT, SLOT + HOUR, tmp_path, 7, settings, satellite=satellite)
    assert sorted(written) == sorted(tmp_path.glob("*/*"))
    (direct,) = pickle.loads(pickle.dumps(samples(name, [SLOT], 7, settings, satellite)))
    with capture_logs() as logs:
        ((slot, scene),) = prepare_files(pipeline, list(tmp_path.glob("granules/*")), settings)
        reference = pipeline.references().match(written, [SLOT], settings)[slot]()
    assert not [log for log in logs if log["log_level"] == "warning"]
    assert traits_of(scene) == traits_of(direct.scene())
    assert traits_of(scene).simulated
    assert reference.attrs == direct.reference().attrs
    assert "opsd_simulated" in reference.attrs
    for read, made in ((scene, direct.scene()), (reference, direct.reference())):
        assert set(read) == set(made)
        xr.testing.assert_equal(read.coords.to_dataset(), made.coords.to_dataset())
        for variable in made:
            assert read[variable].dims == made[variable].dims
            assert (read[variable].isnull() == made[variable].isnull()).all()
            assert np.sqrt(((read[variable] - made[variable]) ** 2).mean()) < TOLERANCES.get(variable, 0.05)


def test_sondes_rise_at_00_and_12_from_fixed_sites():
    noon, one = (
        sample.reference() for sample in samples("profiles", [SLOT + 12 * HOUR, SLOT + HOUR], 0, KOREA)
    )
    midnight = samples("profiles", [SLOT], 1, KOREA)[0].reference()
    assert "sonde" not in one.dims
    assert noon.sizes["sonde"] > 0
    xr.testing.assert_equal(noon.sonde_lat, midnight.sonde_lat)


def test_a_caller_may_change_what_it_loaded():
    (sample,) = samples("profiles", [SLOT], 0, KOREA)
    for load in (sample.scene, sample.reference):
        before = load().copy(deep=True)
        for variable in load().values():
            variable.values[:] = 0
        xr.testing.assert_identical(load(), before)


def test_the_command_follows_the_configuration(tmp_path):
    (tmp_path / "opsd.toml").write_text("[tropopause]\nscan_minute = 30\n")
    arguments = [
        "tropopause",
        "--from",
        "2022-01-10T08:00+08:00",
        "--to",
        "2022-01-10T02:00",
        "--out",
        tmp_path,
    ]
    result = run(*arguments, "--config", tmp_path / "opsd.toml", "--no-references", "--json")
    names = json.loads(result.stdout)["files"]
    assert [("_REGC_" in name, name.split("_NOM_")[1][8:12]) for name in names] == [
        (True, "0030"),
        (True, "0130"),
    ]
    assert not (tmp_path / "references").exists()
    assert run(*arguments, "--no-granules").stdout == f"{tmp_path / 'references'}: 2 simulated files\n"


def test_the_satellite_follows_the_imager_and_must_see_the_box(tmp_path):
    (tmp_path / "opsd.toml").write_text('[tropopause]\nimager = "ami"\nwest = 175\neast = 180\n')
    arguments = "tropopause", "--from", "2022-01-10", "--to", "2022-01-10T01:00", "--out", tmp_path
    with pytest.raises(UsageError, match="FY-4A sees the whole box too obliquely"):
        run(*arguments, "--config", tmp_path / "opsd.toml", "--satellite", "FY-4A")
    run(*arguments, "--config", tmp_path / "opsd.toml")
    assert len(list(tmp_path.glob("granules/gk2a_ami_le1b_*"))) == 9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("stations --to 2022-01-11", "opsd demo"),
        ("clouds --to 2022-01-11", "no pipeline"),
        ("profiles --to 2022-01-10T00:50", "no whole hour"),
        ("profiles --to 2122-01-11", "at most 3660 days"),
        ("profiles --to 2022-01-11 --satellite FY-4B", "GK2A"),
        ("profiles --to 2022-01-11 --no-granules --no-references", "nothing to write"),
    ],
)
def test_mistakes_are_explained_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(UsageError, match=message):
        run(*arguments.split(), "--from", "2022-01-10T00:10", "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()
