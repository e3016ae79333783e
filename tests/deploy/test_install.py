"""install.sh, the unit, and the installed daemon as systemd would run it."""

import json
import os
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue

import pytest

from opsd.config import load_config
from opsd.times import HOUR, floor_hour
from tests.daemon.rig import BOX, PROFILES
from tests.deploy.installation import DAEMON, OPERATOR, ROOT, STRANGER, Installation, as_user
from tests.pipelines.profiles.stand_in import stand_in
from tests.servers import LIMIT_SECONDS, fetch, program, wait_until

LAST_HOUR = floor_hour(datetime.now(UTC)) - HOUR


@pytest.fixture(scope="module")
def site():
    """Installed and configured, with one granule in its source."""
    if os.geteuid():
        pytest.skip("only root can act as other users")
    probe = f"import ensurepip, sys; assert sys.version_info[:2] == {sys.version_info[:2]}"
    if subprocess.run([program("/usr/bin/python3"), "-c", probe], capture_output=True).returncode:
        pytest.skip("/usr/bin/python3 lacks venv, or is not the tests' version of Python")
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        site = Installation(Path(name))
        site.install("--user", str(DAEMON))
        text = site.path.read_text().replace(":9464", ":0")
        site.path.write_text(
            f'simulated = true\npoll_seconds = 1\n{text}[tropopause]\nsources = ["{site.inbox}"]\n'
        )
        site.deliver(LAST_HOUR)
        yield site


@contextmanager
def running(site):
    """The daemon once it is ready, and a function that waits for its next message other than a ping."""
    with site.service() as daemon:
        messages, daemon.pings = SimpleQueue(), threading.Semaphore(0)

        def listen():
            while (message := daemon.channel.recv(4096).decode()) != "STOPPING=1":
                daemon.pings.release() if message == "WATCHDOG=1" else messages.put(message)
            messages.put(message)

        threading.Thread(target=listen, daemon=True).start()
        wait_until(lambda: daemon.poll() is not None or not messages.empty())
        assert daemon.poll() is None, (site.folder / "daemon.log").read_text()
        assert messages.get() == "READY=1"
        daemon.url = f"http://{wait_until(lambda: site.logged('daemon_started'))[0]['listen']}"
        yield daemon, lambda: messages.get(timeout=LIMIT_SECONDS)
        daemon.terminate()
        assert messages.get(timeout=LIMIT_SECONDS) == "STOPPING=1"
        assert daemon.wait(LIMIT_SECONDS) == 0


def status(site):
    return json.loads(site.use(OPERATOR, "status", "--json"))


def test_systemd_accepts_the_unit_and_finds_it_confined(site):
    analyze = program("systemd-analyze")
    for options in (["verify", "--recursive-errors=no"], ["security", "--offline=true", "--threshold=20"]):
        done = subprocess.run([analyze, *options, site.unit], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    assert site.directives("ReadWritePaths") == [str(site.state), str(site.prefix / "var/cache/opsd")]


def test_sysusers_makes_a_user_with_no_home_and_no_shell(site, tmp_path):
    (tmp_path / "etc").mkdir()
    subprocess.run(
        [program("systemd-sysusers"), f"--root={tmp_path}", ROOT / "systemd/opsd.sysusers"], check=True
    )
    assert re.fullmatch(r"opsd:x:[1-9]\d*:.*:/nonexistent:.*nologin\n", (tmp_path / "etc/passwd").read_text())


def test_the_daemon_can_write_only_its_state_and_cache(site):
    command = as_user(DAEMON, "find", site.prefix, "-writable", "-prune", "-print")
    writable = subprocess.run(command, capture_output=True, text=True, check=True, cwd="/").stdout.split()
    assert sorted(writable) == sorted(site.directives("ReadWritePaths"))


def test_the_daemon_publishes_and_tells_systemd(site):
    good = site.path.read_text()
    with running(site) as (daemon, next_message):
        assert Path(f"/proc/{daemon.pid}").stat().st_uid == DAEMON
        assert fetch(f"{daemon.url}/healthz") == fetch(f"{daemon.url}/readyz") == (200, "ok\n")
        assert all(daemon.pings.acquire(timeout=LIMIT_SECONDS) for _ in range(3))
        wait_until(lambda: fetch(f"{daemon.url}/pictures/tropopause.png")[0] == 200)
        assert not [line for line in (site.folder / "daemon.log").read_text().splitlines() if line[0] != "{"]

        for text, refused, deadline in [
            (f"{good}deadline_minutes = 45\n", 0, 2700),
            (f"{good}typo = 1\n", 1, 2700),
            (good, 0, 1800),
        ]:
            site.path.write_text(text)
            daemon.send_signal(signal.SIGHUP)
            assert re.fullmatch(r"RELOADING=1\nMONOTONIC_USEC=\d+", next_message())
            assert next_message() == "READY=1"
            wanted = f"\nopsd_configuration_refused {refused}.0"
            wait_until(lambda: wanted in fetch(f"{daemon.url}/metrics")[1])  # noqa: B023
            assert (
                f'opsd_deadline_seconds{{pipeline="tropopause"}} {deadline}.0'
                in fetch(f"{daemon.url}/metrics")[1]
            )

        site.use(OPERATOR, "pause", "tropopause")
        assert status(site)["pipelines"]["tropopause"]["paused"]["by"] == f"uid {OPERATOR}"
        site.use(OPERATOR, "resume", "tropopause")
        assert "Permission denied" in site.use(STRANGER, "status", status=2)


def test_an_operator_reprocesses_without_root_or_a_daemon(site):
    """What the operator's own workers leave behind, the daemon can read and replace."""
    hour = LAST_HOUR - 100 * HOUR
    span = ("tropopause", "--from", hour, "--to", hour + HOUR, "--wait")
    site.deliver(hour)
    assert "request 1 done" in site.use(OPERATOR, "reprocess", *span)
    product = next(site.state.glob(f"store/tropopause/*/*/*/*{hour:%Y%m%dT%H}*"))
    assert product.stat().st_uid == OPERATOR
    with running(site):
        site.use(OPERATOR, "reprocess", *span, "--only", "all")
    assert product.stat().st_uid == DAEMON
    assert site.revisions()[f"{hour:%Y%m%dT%H%MZ}"] == 2


def test_a_user_with_no_home_can_load_the_compiled_kernels(site):
    site.use(DAEMON, "run", "--once")
    other = site.folder / "profiles.toml"
    other.write_text(f'state_dir = "{site.state}"\nlisten = "127.0.0.1:0"\n{PROFILES}')
    bundle = stand_in(**BOX)
    site.use(OPERATOR, "models", "import", shutil.copytree(bundle.path, site.folder / "bundle"))
    site.use(OPERATOR, "models", "activate", bundle.id, "--override", "--config", other)
    assert re.search(
        r"^ok +model profiles-\w+\s+(found: )?loads", site.use(OPERATOR, "check", "--config", other), re.M
    )


def test_an_upgrade_backs_the_ledger_up_and_republishes_nothing(site):
    site.use(DAEMON, "run", "--once")
    old, settings, before = site.release, site.path.read_text(), status(site)["pipelines"]["tropopause"]
    stamps = {path: path.stat().st_mtime_ns for path in site.state.glob("store/tropopause/**/*.*")}
    assert before["newest"]["slot"] and before["models"]

    unused, in_use = old.with_name("unused"), old.with_name("in-use")
    unused.mkdir()
    in_use.mkdir()
    with subprocess.Popen([f"{in_use}/bin/python"], executable="cat", stdin=subprocess.PIPE):
        site.install()
    assert set(old.parent.iterdir()) == {site.release, old, in_use}
    assert site.release != old == (site.prefix / "opt/opsd/previous").resolve()
    assert (site.path.read_text(), site.directives("User")) == (settings, [str(DAEMON)])
    (backup,) = site.state.glob("backups/*.sqlite")
    with closing(sqlite3.connect(backup)) as ledger:
        (published,) = ledger.execute("SELECT count(*) FROM slots WHERE state = 'published'").fetchone()
    assert published == before["slots"]["published"]

    site.use(DAEMON, "run", "--once")
    after = status(site)["pipelines"]["tropopause"]
    assert (after["models"], after["newest"]) == (before["models"], before["newest"])
    assert stamps == {path: path.stat().st_mtime_ns for path in site.state.glob("store/tropopause/**/*.*")}


def test_an_upgrade_that_cannot_work_changes_nothing(site):
    releases, current, good = set(site.release.parent.iterdir()), site.release, site.path.read_text()
    site.path.write_text(f"retired_setting = 1\n{good}")
    try:
        assert "retired_setting: unknown key" in site.install(status=1)
    finally:
        site.path.write_text(good)
    assert (set(site.release.parent.iterdir()), site.release) == (releases, current)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--frobnicate"], "there is no option"),
        (["--prefix"], "needs a value"),
        (["--prefix="], "needs a value"),
        (["--prefix", "{}/two words"], "may hold only"),
        (["--wheels", "{}"], "holds no geo_opsd wheel"),
        (["--python", "/bin/false"], "is not Python 3.11"),
        (["--python", sys.executable, "--user", "root"], "must not run as root"),
        (["--python", sys.executable, "--user", "no-such-user"], "there is no user"),
    ],
)
def test_the_installer_refuses_wrong_usage_before_it_writes(tmp_path, options, message):
    command = [ROOT / "deploy/install.sh", "--prefix", tmp_path, *(word.format(tmp_path) for word in options)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, list(tmp_path.iterdir())) == (2, [])
    assert message in done.stderr


def test_every_line_of_the_example_configuration_is_valid(tmp_path):
    text = re.sub(r"^# (?=\[|\w+ = )", "", (ROOT / "deploy/opsd.toml").read_text(), flags=re.M)
    (tmp_path / "opsd.toml").write_text(text)
    assert list(load_config(tmp_path / "opsd.toml").series()) == [
        ("tropopause", ""),
        ("profiles", ""),
        ("stations", "QOMS"),
    ]
