"""Prometheus' checker, and the files that it checks."""

import subprocess
from pathlib import Path

from tests.servers import program

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"


def promtool(*arguments, text=None):
    done = subprocess.run([program("promtool"), *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
