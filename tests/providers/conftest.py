import pytest

from tests.providers.stand_ins import Noaa


@pytest.fixture
def noaa():
    with Noaa().serving() as stand_in:
        yield stand_in
