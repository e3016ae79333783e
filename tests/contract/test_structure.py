"""The checks of `make lint` catch what they are there for."""

import shutil
import subprocess
import sys
from pathlib import Path

import pydantic
import pytest

from scripts.check_structure import faults

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "source",
    [
        'if pipeline == "stations": pass',
        'x = name in ("tropopause", "profiles")',
        "if slot.station: pass",
        "x = a if series[1] else b",
        "x = [s for s in all_series if ready and not s.station]",
        'x = view["stations"]',
        'x = registry.active("stations")',
        'x = slot.station != ""',
        "x = \"WHERE station = ''\"",
        "from opsd.pipelines.stations.settings import StationSettings",
        'ledger.run("DELETE FROM slots")',
    ],
)
def test_shared_code_may_not(source):
    assert list(faults("opsd/daemon/loop/engine.py", source))
    assert not list(faults("tests/test_engine.py", source))


def test_tests_may_not_import_benchmarks():
    assert list(faults("tests/test_a.py", "from benchmarks.harness import best_of"))
    assert not list(faults("benchmarks/a.py", "from tests.servers import fetch"))


def test_mypy_names_a_lacking_function_and_a_misspelt_setting(tmp_path):
    shutil.copytree(ROOT / "opsd", tmp_path / "opsd", ignore=shutil.ignore_patterns("bundled", "__pycache__"))
    edits = {
        "pipelines/tropopause/infer.py": ("def validate(", "def check("),
        "daemon/loop/planner.py": ("settings.in_season(", "settings.in_seasson("),
        "pipelines/tropopause/pipeline.py": ("settings.scan_minute", "settings.scan_minutes"),
    }
    for name, (right, wrong) in edits.items():
        path = tmp_path / "opsd" / name
        path.write_text(path.read_text().replace(right, wrong))
    # The other libraries' types are not at issue, and would take a minute to read.
    (tmp_path / "pydantic").symlink_to(Path(pydantic.__file__).parent)
    command = [sys.executable, "-m", "mypy", "--no-site-packages", "--ignore-missing-imports"]
    said = subprocess.run(
        [*command, "opsd/daemon/loop/planner.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert 'missing following "Serving" protocol member' in said.stdout
    assert 'has no attribute "in_seasson"' in said.stdout
    assert 'has no attribute "scan_minutes"' in said.stdout
