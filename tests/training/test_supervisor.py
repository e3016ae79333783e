"""The daemon's watch over its learner."""

import multiprocessing
from contextlib import closing

from opsd.config import load_config
from opsd.daemon.instance import SYSTEM_CLOCK
from opsd.daemon.training.supervisor import Learning
from opsd.registry.registry import Registry
from tests.daemon.rig import TROPOPAUSE
from tests.servers import wait_until

TABLES = TROPOPAUSE + 'references = ["merra2"]\n[training]\nnice = 0\n'


def test_lost_references_and_a_killed_learner_are_reported(rig):
    rig.configure(TABLES).run()
    assert "merra2" in rig.opsd("status").out
    assert rig.metric("opsd_training_trouble", pipeline="tropopause") == 1

    config = load_config(rig.path)
    with closing(Learning(config, Registry(config.state_dir / "models"), SYSTEM_CLOCK)) as learning:
        learning.tick()
        (learner,) = (child for child in multiprocessing.active_children() if child.name == "opsd-learner")
        learner.kill()
        wait_until(lambda: not learning.busy)
        learning.tick()
        assert not learning.busy
    assert "the learner died" in rig.opsd("status").out
