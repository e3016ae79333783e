"""Training the profile models, here and on a cluster."""

from datetime import UTC, datetime

from opsd.daemon.worker.cluster import dask_map
from opsd.simulate.scenes import samples
from opsd.times import HOUR
from opsd.training.build import train_bundle
from tests.pipelines.profiles.archive import SETTINGS, edited, job_in

SLOTS = [datetime(2023, 7, 18, tzinfo=UTC) + hour * HOUR for hour in range(96)]


def test_a_cluster_and_other_held_out_days_give_the_same_weights(tmp_path):
    from distributed import LocalCluster

    ours, theirs = (samples("profiles", SLOTS, seed, SETTINGS) for seed in (0, 1))
    ours = list(map(edited, ours))
    here = train_bundle("profiles", ours, tmp_path / "here", job_in(tmp_path / "a"))
    changed = [other if one in here.split.test else one for one, other in zip(ours, theirs, strict=True)]
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster,
        dask_map(cluster.scheduler_address) as spread,
    ):
        there = train_bundle("profiles", changed, tmp_path / "there", job_in(tmp_path / "b", map=spread))
        assert cluster.scheduler.n_tasks == 81
    first, second = here.bundle.manifest, there.bundle.manifest
    assert first.scores != second.scores
    assert first.details == second.details
    assert first.files | {"README.md": ""} == second.files | {"README.md": ""}
