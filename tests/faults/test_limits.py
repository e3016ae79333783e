"""Input past a stated limit, through the command line and under a cap on memory and processor time."""

import gzip
import re
import resource
import subprocess
import sys

import h5py
import pytest

from tests.daemon.rig import TROPOPAUSE, TW3, Rig

HEADER = b"TIMESTAMP_END,TA\n"
WIDE_ROW = b"201701010100,1." + b"0" * 984 + b"\n"


def huge_file(rig):
    (path,) = rig.deliver()
    with path.open("ab") as file:
        file.truncate(9 << 30)
    return "tropopause", path


def huge_array(rig):
    (path,) = rig.deliver()
    with h5py.File(path, "a") as file:
        del file["NOMChannel09"]
        file.create_dataset("NOMChannel09", (10**6, 10**6), "u2", chunks=(1000, 1000))
    return "tropopause", path


def station_file(name, content):
    def write(rig):
        (rig.inbox / name).write_bytes(content())
        return "stations", rig.inbox / name

    return pytest.param(write, id=name)


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


@pytest.mark.parametrize(
    "make",
    [
        huge_file,
        huge_array,
        station_file("20GB.csv.gz", lambda: gzip.compress(HEADER) + gzip.compress(WIDE_ROW * 10**4) * 2000),
        station_file("rows.csv.gz", lambda: gzip.compress(HEADER) + gzip.compress(b"1,1\n" * 10**6) * 40),
        station_file("columns.csv", lambda: (HEADER[:-1] + b",x" * 10**6 + b"\n") + b"201701010100,1\n"),
    ],
)
def test_input_past_a_limit_is_refused_with_its_name(tmp_path, make):
    rig = Rig(tmp_path).configure(TROPOPAUSE + TW3)
    pipeline, path = make(rig)
    words = rig.words(["prepare", pipeline, path, "--out", tmp_path / "scene.nc"])
    done = subprocess.run(
        [sys.executable, "-m", "opsd", *words], capture_output=True, text=True, preexec_fn=cap
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    assert path.name in done.stderr
    assert re.search("limit|more than", done.stderr.removeprefix(f"opsd: {path}"))
