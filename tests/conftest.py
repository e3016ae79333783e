import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.servers import free_port, minio, serving

pytest_plugins = ["tests.daemon.fixtures"]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ACCESS_KEY_ID="testkey",
    AWS_SECRET_ACCESS_KEY="testsecret",
    AWS_DEFAULT_REGION="us-east-1",
    NO_PROXY="*",
)
os.environ.pop("OPSD_CONFIG", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real files."""
    if "OPSD_TEST_DATA" not in os.environ:
        pytest.skip("OPSD_TEST_DATA is not set, so the real files are not at hand")
    return Path(os.environ["OPSD_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def check_cf():
    """Assert that files pass the strict CF check."""

    def check(*paths):
        checker = Path(sys.executable).with_name("compliance-checker")
        command = [checker, "--test", "cf:1.11", "--criteria", "strict", *paths]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    return check


@pytest.fixture(scope="session")
def moto_endpoint():
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def minio_endpoint(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def s3_endpoint(request):
    """MinIO where it is installed, and moto's server otherwise."""
    return request.getfixturevalue("minio_endpoint" if shutil.which("minio") else "moto_endpoint")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("OPSD_TEST_STRICT") and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"OPSD_TEST_STRICT forbids skipping: {report.longrepr}"
    return report


@pytest.fixture
def noaa():
    """A stand-in for NOAA's open buckets."""
    from tests.providers.stand_ins import Noaa

    with Noaa().serving() as stand_in:
        yield stand_in
