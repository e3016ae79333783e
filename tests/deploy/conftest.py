from tests.daemon.conftest import live, rig  # noqa: F401
