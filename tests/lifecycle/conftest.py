from tests.daemon.conftest import live, rig

__all__ = ["live", "rig"]
