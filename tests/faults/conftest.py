import pytest

from tests.faults.rig import ClockedRig
from tests.servers import new_bucket


@pytest.fixture
def bucket(s3_endpoint):
    return new_bucket(s3_endpoint)


@pytest.fixture
def rig(tmp_path, bucket):
    return ClockedRig(tmp_path).configure(store=bucket)
