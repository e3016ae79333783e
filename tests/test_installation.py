"""The demo, from an installation outside the checkout."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import xarray as xr

CHECKOUT = Path(__file__).parent.parent


def run(*command, folder, **variables):
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, folder=CHECKOUT)
    return next(folder.glob("*.whl"))


def git_url(folder):
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{CHECKOUT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_the_demo_publishes_all_three_products_with_the_bundled_models(source, tmp_path, check_cf):
    venv.create(tmp_path / "env")
    python, opsd = tmp_path / "env/bin/python", tmp_path / "env/bin/opsd"
    # The libraries are borrowed. The checkout is not, as .pth files are read in site folders only.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "borrowed.pth").write_text(
        sysconfig.get_path("purelib")
    )
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, source(tmp_path), folder=tmp_path)
    assert str(tmp_path) in run(python, "-c", "import opsd; print(opsd.__file__)", folder=tmp_path).stdout

    said = run(opsd, "demo", "--once", folder=tmp_path).stdout
    newest = []
    for pipeline in ("tropopause", "profiles", "stations"):
        latest = json.loads((tmp_path / "demo/store" / pipeline / "latest.json").read_text())
        newest.append(tmp_path / "demo/store" / latest["key"])
        product = xr.load_dataset(newest[-1])
        assert product.model.startswith(pipeline)
        assert ("opsd_simulated" in product.attrs) == (pipeline != "stations")
        picture = tmp_path / "demo/pictures" / f"{pipeline}.png"
        assert str(picture) in said
        assert picture.read_bytes().startswith(b"\x89PNG")
    check_cf(*newest)
    again = run(opsd, "run", "--once", folder=tmp_path, OPSD_CONFIG="demo/opsd.toml")
    assert "product_published" not in again.stderr
