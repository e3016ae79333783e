import pytest

from opsd.registry.registry import Registry


@pytest.fixture
def registry(tmp_path):
    return Registry(tmp_path / "models")
