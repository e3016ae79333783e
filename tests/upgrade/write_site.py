"""How `site-0.1.0.tar.xz` was made. It runs in a checkout of 0.1.0 only: `python write_site.py OUT`.

The two satellite bundles that this site adopted are small stand-ins for the shipped ones, of the same kinds.
"""

import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

from opsd.daemon.site import SYSTEM_CLOCK

from opsd.cli.main import main
from opsd.registry import registry
from opsd.registry.bundle import BUNDLED, Validity, seal_bundle
from opsd.times import HOUR
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, Rig
from tests.daemon.test_stations import table, write
from tests.pipelines.profiles import archive as profiles
from tests.pipelines.tropopause import archives as tropopause


def valid_for(bundle, folder, **validity):
    shutil.copytree(bundle.path, folder)
    seal_bundle(folder, bundle.manifest.model_copy(update={"validity": Validity(simulated=True, **validity)}))


def write_bundles(scratch):
    samples = tropopause.simulated(20, 19)
    satellite = {"satellite": "FY-4A", "longitude": 104.7}
    valid_for(tropopause.fit_bundle(samples, scratch / "a"), scratch / "shipped/tropopause", **satellite)
    valid_for(
        tropopause.fit_bundle(samples, scratch / "b", seed=1), scratch / "own", months=(1,), **satellite
    )
    valid_for(profiles.fit_bundle(scratch / "c"), scratch / "shipped/profiles", satellite="GK2A")
    shutil.copytree(BUNDLED / "stations", scratch / "shipped/stations")
    registry.BUNDLED = scratch / "shipped"


def live(rig, own_bundle):
    def opsd(*arguments):
        sys.argv = ["opsd", *rig.words(arguments)]
        with suppress(SystemExit):
            main()

    SYSTEM_CLOCK.now = lambda: rig.now
    rig.configure(TROPOPAUSE + PROFILES + table())
    for age in (3, 2, 1):
        rig.deliver(NOON - age * HOUR)
    rig.deliver(NOON - HOUR, "profiles")
    write(rig, "2024-03-01 01:00", 200, without=slice(100, 105))
    opsd("run", "--once")

    opsd("models", "import", own_bundle)
    opsd("models", "activate", registry.open_bundle(own_bundle).id, "--override")
    opsd("withdraw", "tropopause", "--from", NOON - 2 * HOUR, "--to", NOON - HOUR, "--reason", "striping")
    opsd("pause", "profiles", "--reason", "calibration")
    rig.deliver(NOON - HOUR, seed=1)
    rig.deliver(NOON, "profiles")
    write(rig, "2024-03-01 01:00", 240, without=slice(100, 105))
    opsd("run", "--once")

    store = rig.folder / "store"
    away = store.rename(rig.folder / "away")
    store.touch()
    rig.deliver(NOON)
    opsd("run", "--once")
    store.unlink()
    away.rename(store)
    opsd("reprocess", "tropopause", "--from", NOON - 3 * HOUR, "--to", NOON - 2 * HOUR, "--only", "all")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    out = sys.argv[1]
    with tempfile.TemporaryDirectory() as scratch:
        write_bundles(Path(scratch))
        rig = Rig(Path(scratch, "site"))
        live(rig, Path(scratch, "own"))
        with tarfile.open(out, "w:xz", preset=9) as archive:
            for name in ("opsd.toml", "in/A.csv", "state", "store"):
                archive.add(rig.folder / name, name, filter=anonymous)
