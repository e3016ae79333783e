"""An installation under a prefix, used by users who exist only as numbers."""

import os
import socket
import subprocess
import sysconfig
import zipfile
from contextlib import contextmanager
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from tests.daemon.rig import Rig
from tests.servers import LIMIT_SECONDS, program

ROOT = Path(__file__).parents[2]
DAEMON, OPERATOR, STRANGER = 64101, 64102, 64103
# No home folder, and nothing that tells pip of an index.
BARE = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/nonexistent", "PIP_CONFIG_FILE": os.devnull}


def as_user(uid, *command):
    groups = f"--groups={DAEMON}" if uid == OPERATOR else "--clear-groups"
    return [program("setpriv"), f"--reuid={uid}", f"--regid={uid}", groups, *command]


def build_wheel(folder):
    """The real wheel, except that it borrows the tests' libraries: installing those takes minutes."""
    libraries = Path(sysconfig.get_path("purelib"))
    if subprocess.run(as_user(STRANGER, "test", "-r", libraries)).returncode:
        same_disk = libraries.stat().st_dev == folder.stat().st_dev
        subprocess.run(["cp", "-al" if same_disk else "-a", libraries, folder / "libraries"], check=True)
        libraries = folder / "libraries"
    (built,) = map(Path, WheelBuilder(str(ROOT)).build(directory=str(folder), versions=["standard"]))
    (folder / "wheels").mkdir()
    with zipfile.ZipFile(built) as real, zipfile.ZipFile(folder / "wheels" / built.name, "w") as wheel:
        for member in real.infolist():
            data = real.read(member)
            if member.filename.endswith(".dist-info/METADATA"):
                data = data.replace(b"\nRequires-Dist:", b"\nX-Borrowed:")
            wheel.writestr(member, data)
        wheel.writestr("borrowed.pth", str(libraries))
    return folder / "wheels"


class Installation(Rig):
    def __init__(self, folder):
        super().__init__(folder)
        self.prefix, self.wheels = folder / "prefix", build_wheel(folder)
        self.path = self.prefix / "etc/opsd/opsd.toml"
        self.state = self.prefix / "var/lib/opsd"
        self.unit = self.prefix / "etc/systemd/system/opsd.service"
        self.launcher = self.prefix / "usr/local/bin/opsd"

    @property
    def release(self):
        return (self.prefix / "opt/opsd/current").resolve()

    def install(self, *options, status=0):
        command = [ROOT / "deploy/install.sh", "--prefix", self.prefix, "--wheels", self.wheels, *options]
        return self._finish(command, status)

    def use(self, uid, *arguments, status=0):
        return self._finish(as_user(uid, self.launcher, *self.words(arguments)[:-2]), status)

    def directives(self, name):
        lines = self.unit.read_text().splitlines()
        return [
            word for line in lines if line.startswith(f"{name}=") for word in line.partition("=")[2].split()
        ]

    @contextmanager
    def service(self):
        """Stands in for systemd: the unit's command, user, mask and environment, and a notify socket."""
        address, (uid,), (mask,) = self.folder / "notify", self.directives("User"), self.directives("UMask")
        variables = dict(word.split("=") for word in self.directives("Environment"))
        variables |= BARE | {"NOTIFY_SOCKET": str(address), "WATCHDOG_USEC": "900000"}
        address.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.bind(str(address))
            channel.settimeout(LIMIT_SECONDS)
            address.chmod(0o777)
            with (self.folder / "daemon.log").open("w") as log:
                command = as_user(uid, *self.directives("ExecStart"))
                process = subprocess.Popen(command, stderr=log, env=variables, cwd="/", umask=int(mask, 8))
            process.channel = channel
            try:
                yield process
            finally:
                process.kill()
                process.wait()

    def _finish(self, command, status):
        done = subprocess.run(
            command, capture_output=True, text=True, env=BARE, cwd="/", timeout=LIMIT_SECONDS
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr
