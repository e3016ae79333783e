"""Loopback stand-ins for the providers, written from their documents and their public clients."""

import json
import re
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from email.utils import format_datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import h5py

from tests.formats.grib_files import gfs_objects

GFS, GK2A = "noaa-gfs-bdp-pds", "noaa-gk2a-pds"
# The part of the original GK2A files' area that all their pixels cover.
TYPHOON_BOX = {"south": 22, "north": 28, "west": 144, "east": 149.5}


class StandIn:
    """`requests` holds each request's method and path, and the length of its answer."""

    def __init__(self):
        self.requests = []

    def answer(self, method, path, query, headers, body):
        raise NotImplementedError

    @contextmanager
    def serving(self):
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
                path, query = unquote(url.path), {name: v[0] for name, v in parse_qs(url.query).items()}
                status, body, *more = stand_in.answer(self.command, path, query, self.headers, sent)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                stand_in.requests.append((self.command, path, len(body) * (self.command != "HEAD")))
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | dict(*more)).items():
                    self.send_header(name, str(value))
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body)

            do_HEAD = do_POST = do_GET

            def log_message(self, *arguments):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            self.url = f"http://127.0.0.1:{server.server_port}"
            try:
                yield self
            finally:
                server.shutdown()


class Noaa(StandIn):
    """Open S3 buckets. Unlike MinIO, it lets a test date an object, and counts what is sent."""

    def __init__(self):
        super().__init__()
        self.objects = {}

    def put_gfs(self, messages, run, step, released=None):
        objects, usual = gfs_objects(messages, run, step)
        self.objects |= {f"/{GFS}/{key}": (data, released or usual) for key, data in objects.items()}
        return f"/{GFS}/{next(iter(objects))}"

    def put_gk2a(self, name, data):
        self.objects[f"/{GK2A}/{gk2a_key(name)}"] = data, datetime.now(UTC)

    def spoil(self, path, change):
        data, released = self.objects[path]
        self.objects[path] = change(data), released

    def answer(self, method, path, query, headers, body):
        assert "Authorization" not in headers
        if "list-type" in query:
            root = f"{path.rstrip('/')}/"
            listed = {k: v for k, v in self.objects.items() if k.startswith(root + query["prefix"])}
            items = (
                f"<Contents><Key>{key.removeprefix(root)}</Key><Size>{len(data)}</Size></Contents>"
                for key, (data, _) in listed.items()
            )
            return 200, f"<ListBucketResult>{''.join(items)}</ListBucketResult>".encode()
        if path not in self.objects:
            return 404, b"<Error><Code>NoSuchKey</Code></Error>"
        data, released = self.objects[path]
        dated = {"Last-Modified": format_datetime(released, usegmt=True)}
        if "Range" not in headers:
            return 200, data, dated
        first, last = map(int, re.findall(r"\d+", headers["Range"]))
        if first >= len(data):
            return 416, b"<Error><Code>InvalidRange</Code></Error>"
        return 206, data[first : last + 1], dated


class KmaHub(StandIn):
    def __init__(self, files, key="the-key", quota=10**9):
        super().__init__()
        self.files, self.key, self.quota = files, key, quota

    def answer(self, method, path, query, headers, body):
        if query.get("authKey") != self.key:
            return 401, {"result": {"status": 401, "message": "invalid key"}}
        if sum(size for *_, size in self.requests) >= self.quota:
            return 403, {"result": {"status": 403, "message": "quota exceeded"}}
        found = re.fullmatch(r"/api/typ05/api/GK2A/(LE1B|LE2)/([A-Z0-9]+)/EA/data", path)
        name = found and f"gk2a_ami_{found[1]}_{found[2]}_ea020lc_{query['date']}.nc".lower()
        return (200, self.files[name]) if name in self.files else (404, b"")


class ClimateDataStore(StandIn):
    """An order is `accepted` until the test sets `status`. `result(data_set, inputs)` gives its file."""

    def __init__(self, result, key="the-key"):
        super().__init__()
        self.result, self.key, self.status, self.orders, self.refusal = result, key, "accepted", [], None

    def answer(self, method, path, query, headers, body):
        parts = path.strip("/").split("/")
        if parts[0] == "catalogue":
            return 200, {"messages": []}
        if parts[0] == "cache":
            return 200, self.result(*self.orders[int(parts[1])])
        if headers["PRIVATE-TOKEN"] != self.key:
            return 401, {"title": "Authentication failed", "detail": "operation not allowed"}
        _, _, area, name, *action = parts
        if area == "processes" and not action:
            return 200, {"id": name}
        if area == "processes":
            if self.refusal:
                return 403, {"title": self.refusal}
            self.orders.append((name, json.loads(body)["inputs"]))
            return 201, self._job(len(self.orders) - 1, "monitor")
        if not action:
            return 200, self._job(int(name), "self")
        if self.status != "successful":
            return 400, {"title": "The job has failed", "traceback": "MARS returned no data"}
        size = len(self.result(*self.orders[int(name)]))
        return 200, {"asset": {"value": {"href": f"{self.url}/cache/{name}", "file:size": size}}}

    def _job(self, number, relation):
        link = {"rel": relation, "href": f"{self.url}/retrieve/v1/jobs/{number}"}
        return {"jobID": str(number), "status": self.status, "links": [link]}


class Earthdata(StandIn):
    """`files` maps a granule's name to a function of the constraint expression."""

    def __init__(self, files, token="the-token"):
        super().__init__()
        self.files, self.token = files, token

    def answer(self, method, path, query, headers, body):
        if path == "/login":
            return 200, b"<!DOCTYPE html><title>Earthdata Login</title>"
        if headers["Authorization"] != f"Bearer {self.token}":
            return 302, b"", {"Location": "/login"}
        found = re.fullmatch(
            r"/collections/C1276812863-GES_DISC/granules/M2T1NXSLV.5.12.4:(.*)\.dap\.nc4", path
        )
        return (200, self.files[found[1]](query["dap4.ce"])) if found[1] in self.files else (404, b"")


class Files(StandIn):
    def __init__(self, files):
        super().__init__()
        self.files = files

    def answer(self, method, path, query, headers, body):
        return (200, self.files[path]) if path in self.files else (404, b"")


def gk2a_key(name):
    area, stamp = name.split("_")[4][:2].upper(), name.split("_")[5]
    return f"AMI/L1B/{area}/{stamp[:6]}/{stamp[6:8]}/{stamp[8:10]}/{name}"


def original_gk2a(real_data, hour, folder):
    """The ten original files by name, with their names and two times moved to an hour."""
    files = {}
    shift = (hour - datetime(2023, 8, 9, 0, 34, tzinfo=UTC)).total_seconds()
    for original in sorted((real_data / "gk2a" / "original_la").glob("*.nc")):
        path = folder / original.name.replace("202308090034", f"{hour:%Y%m%d%H%M}")
        path.write_bytes(original.read_bytes())
        with h5py.File(path, "r+") as file:
            for name in ("observation_start_time", "observation_end_time"):
                file.attrs[name] += shift
        files[path.name] = path.read_bytes()
        path.unlink()
    return files
