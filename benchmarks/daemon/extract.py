"""A month of one profile variable at one point, from MinIO: `opsd extract` beside downloading the files."""

import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import xarray as xr

from benchmarks.harness import Result
from opsd.pipelines import PIPELINES
from opsd.processing import keys
from opsd.processing.batch import make_products
from opsd.processing.extract import Query, extract
from opsd.processing.product_files import netcdf_of
from opsd.series import Series
from opsd.settings.base import Publisher
from opsd.simulate.files import simulate
from opsd.storage.s3 import S3Store
from opsd.times import HOUR, format_time, hours
from tests.servers import minio, new_bucket

START, END = datetime(2025, 6, 1, tzinfo=UTC), datetime(2025, 7, 1, tzinfo=UTC)
POINT, NAME = (37.5, 127), "air_temperature"
# The peer is timed on this many files, and scaled.
PEER_FILES = 48


def one_file(folder):
    """Of the default box. It stands for every hour."""
    settings = PIPELINES["profiles"].settings()
    paths = simulate("profiles", START, START + HOUR, folder, 0, settings, references=False)
    ((_, product),) = make_products(PIPELINES["profiles"], paths, settings, None)
    return netcdf_of(product, settings, Publisher())


def seconds(work):
    """Wall time, and the CPU time of this process, its commands and the server."""

    def clocks():
        servers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
        return np.array([time.perf_counter(), sum(os.times()[:4]) + servers])

    before = clocks()
    work()
    return clocks() - before


def run():
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_DEFAULT_REGION="us-east-1")
    os.environ.update(AWS_ACCESS_KEY_ID="testkey", AWS_SECRET_ACCESS_KEY="testsecret")
    with tempfile.TemporaryDirectory() as name, minio(Path(name)) as endpoint:
        data, bucket = one_file(Path(name, "in")), new_bucket(endpoint)
        store, month = S3Store(bucket), [keys.product_key("profiles", "", hour) for hour in hours(START, END)]
        for key in month:
            store.put(key, data)

        def download(read):
            for key in month[:PEER_FILES]:
                with read(store.get(key), engine="netcdf4") as file:
                    file[NAME].sel(lat=POINT[0], lon=POINT[1]).load()

        span = "--from", format_time(START), "--to", format_time(END)
        where = "--store", bucket.url, "--endpoint-url", endpoint, "--out", f"{name}/out.csv"
        command = [sys.executable, "-m", "opsd", "extract", "profiles", "--point", *map(str, POINT)]
        ours = seconds(lambda: subprocess.run([*command, *span, "--variable", NAME, *where], check=True))
        peers = {
            f"download, {read.__name__}": seconds(lambda read=read: download(read)) * len(month) / PEER_FILES
            for read in (xr.open_dataset, xr.load_dataset)
        }
        sizes, part = [], store.part
        with patch.object(store, "part", lambda *span: sizes.append(len(got := part(*span))) or got):
            extract(store, Query(Series("profiles"), START, END, [NAME], POINT), lambda *steps: None)
    results = [Result("bytes", sum(sizes) / 1e6, "MB", "whole files", len(month) * len(data) / 1e6, 50)]
    for peer, theirs in peers.items():
        results.append(Result("a month, with start-up", ours[0], "s", peer, theirs[0], 20))
        results.append(Result("the same in CPU time, with the server's", ours[1], "s", peer, theirs[1]))
    return results
