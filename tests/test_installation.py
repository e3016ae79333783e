"""The demo, from an installation outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from zipfile import ZipFile

import pytest
import xarray as xr

CHECKOUT = Path(__file__).parent.parent


def run(*command, folder, **variables):
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_a_wheel_built_from_the_source_archive_holds_every_file_and_the_models(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, folder=CHECKOUT)
    expected = {
        f"{prefix}/{path.relative_to(folder)}": path.read_bytes()
        for folder, prefix in ((CHECKOUT / "opsd", "opsd"), (CHECKOUT / "models", "opsd/registry/bundled"))
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with ZipFile(next(tmp_path.glob("geo_opsd-*.whl"))) as wheel:
        assert {name: wheel.read(name) for name in wheel.namelist() if name.startswith("opsd/")} == expected


@pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="this is not a git checkout")
def test_the_demo_publishes_all_three_products_when_installed_from_a_git_url(tmp_path, check_cf):
    venv.create(tmp_path / "env")
    python, opsd = tmp_path / "env/bin/python", tmp_path / "env/bin/opsd"
    # The libraries are borrowed. The checkout is not, as .pth files are read in site folders only.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, f"git+{CHECKOUT.as_uri()}", folder=tmp_path)
    assert str(tmp_path) in run(python, "-c", "import opsd; print(opsd.__file__)", folder=tmp_path).stdout

    said = run(opsd, "demo", "--once", folder=tmp_path).stdout
    newest = []
    for pipeline in ("tropopause", "profiles", "stations"):
        latest = json.loads((tmp_path / "demo/store" / pipeline / "latest.json").read_text())
        newest.append(tmp_path / "demo/store" / latest["key"])
        product = xr.load_dataset(newest[-1])
        assert product.refinement == "none" if pipeline == "profiles" else product.model.startswith(pipeline)
        assert ("opsd_simulated" in product.attrs) == (pipeline != "stations")
        picture = tmp_path / "demo/pictures" / f"{pipeline}.png"
        assert str(picture) in said
        assert picture.read_bytes().startswith(b"\x89PNG")
    assert "profiles are unrefined" in said
    check_cf(*newest)
    again = run(opsd, "run", "--once", folder=tmp_path, OPSD_CONFIG="demo/opsd.toml")
    assert "product_published" not in again.stderr
