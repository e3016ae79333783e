"""Servers for tests, all on loopback."""

import os
import shutil
import socket
import subprocess
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.error import HTTPError
from urllib.request import urlopen

import psutil
import pytest

from opsd.settings.base import Location

# Far beyond any honest run, even on a busy machine: it only turns a hang into a failure.
LIMIT_SECONDS = 900


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition):
    deadline = time.monotonic() + LIMIT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return value


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def fetch(url):
    """Status and text; the status is 0 if nothing answers."""
    try:
        with urlopen(url, timeout=LIMIT_SECONDS) as response:
            return response.status, response.read().decode(errors="replace")
    except HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


@contextmanager
def serving(command, port, probe="/", variables=None):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(command, env=os.environ | (variables or {}), **quiet)
    try:
        endpoint = f"http://127.0.0.1:{port}"
        wait_until(lambda: process.poll() is not None or fetch(endpoint + probe)[0] == 200)
        assert process.poll() is None, f"{command[0]} did not start"
        yield endpoint
    finally:
        process.kill()
        process.wait()


def minio(folder):
    port = free_port()
    command = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    variables = {"MINIO_ROOT_USER": "testkey", "MINIO_ROOT_PASSWORD": "testsecret"}
    variables |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    command += ["--certs-dir", folder / "certs", folder / "data"]
    return serving(command, port, "/minio/health/cluster", variables)


def new_bucket(endpoint, prefix="opsd"):
    import boto3

    name = f"test-{uuid.uuid4().hex[:12]}"
    boto3.client("s3", endpoint_url=endpoint).create_bucket(Bucket=name)
    return Location(url=f"s3://{name}/{prefix}", endpoint_url=endpoint)


@contextmanager
def web_server(answer, seen_headers=None):
    """`answer(path, body)` gives a status, a body and perhaps headers. Yields the server's URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if seen_headers is not None:
                seen_headers.append(self.headers)
            status, body, *headers = answer(
                self.path, self.rfile.read(int(self.headers.get("Content-Length", 0)))
            )
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | dict(*headers)).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_DELETE = do_GET

        def log_message(self, *arguments):
            pass

        def handle(self):
            with suppress(ConnectionError):
                super().handle()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
