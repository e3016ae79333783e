"""A store and sources that fail, and the secrets that are sent to them."""

import os
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opsd.times import HOUR
from tests.daemon.rig import NOON, granules, sample
from tests.servers import LIMIT_SECONDS, fetch, wait_until, web_server

SECRET = "hunter2-of-the-hub"


class Relay(BaseHTTPRequestHandler):
    """Passes requests on to the store, unless the server's `fault` says otherwise."""

    protocol_version = "HTTP/1.1"

    def relay(self):
        fault, body = self.server.fault, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.close_connection = True
        if fault == "down":
            return
        if fault in (403, 500):
            key = os.environ["AWS_ACCESS_KEY_ID"]
            error = f"<Error><Code>Code{fault}</Code><Message>{key}</Message></Error>".encode()
            self.answer(fault, [("Content-Length", len(error))], error)
            return
        time.sleep(0.3 if fault == "slow" else 0)
        with closing(HTTPConnection(self.server.upstream)) as upstream:
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            headers = [pair for pair in reply.getheaders() if pair[0].lower() != "transfer-encoding"]
            if not (fault == "replies lost" and self.command == "PUT"):
                self.answer(reply.status, headers, reply.read())

    def answer(self, status, headers, body):
        self.send_response_only(status)
        for header in (*headers, ("Connection", "close")):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else body)

    do_GET = do_PUT = do_HEAD = do_DELETE = relay


@contextmanager
def relay_to(endpoint):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.upstream, server.fault = endpoint.removeprefix("http://"), None
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def everything_shown(rig, daemon):
    pages = [fetch(f"{daemon.url}/{path}")[1] for path in ("", "metrics", "readyz")]
    kept = [rig.folder / "daemon.log", *rig.folder.glob("state/ledger*"), *rig.folder.glob("state/*.json")]
    objects = [rig.store.get(key) for key in rig.store.list("tropopause/")]
    return b"".join([*(page.encode() for page in pages), *(path.read_bytes() for path in kept), *objects])


def test_a_failing_store_delays_publishing_and_nothing_is_made_twice(rig, bucket):
    with relay_to(bucket.endpoint_url) as relay:
        rig.configure(
            store=bucket.model_copy(update={"endpoint_url": f"http://127.0.0.1:{relay.server_port}"})
        )
        with rig.daemon() as daemon:
            for age, fault in enumerate(["down", 500, 403, "replies lost", "slow"]):
                relay.fault = fault
                rig.deliver(NOON - age * HOUR)
                if fault != "slow":
                    wait_until(lambda age=age: rig.slot(NOON - age * HOUR).state == "publishing")
                    wait_until(lambda: fetch(f"{daemon.url}/readyz")[0] == 503)
                    assert fetch(f"{daemon.url}/healthz")[0] == 200
                    relay.fault = None
                rig.drain(daemon)
            relay.fault = None
            assert list(rig.revisions().values()) == [1] * 5
            assert len(rig.values()) == len(rig.made()) == 5
            assert (list(rig.store.list("revisions/")), rig.logged("input_refused")) == ([], [])
            assert sample(fetch(f"{daemon.url}/metrics")[1], "opsd_store_errors_total") >= 4
            shown = everything_shown(rig, daemon)
    assert b"Code403" in shown or b"answered 403" in shown
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        assert os.environ[name].encode() not in shown


def test_a_source_that_hangs_holds_up_no_other_and_no_key_is_shown(rig, bucket):
    (granule,), released = granules("tropopause", NOON), threading.Event()

    def hub(path, body):
        if path.startswith("/hanging"):
            released.wait(LIMIT_SECONDS)
        if path == f"/sound/2025011512?authKey={SECRET}":
            return 200, granule.read_bytes()
        return (404 if path.startswith("/sound") else 500), f"no {path}".encode()

    with web_server(hub) as url:
        query = "{time:%Y%m%d%H}?authKey={secret:HUB_KEY}"
        name = granule.name.replace("2025011512", "{time:%Y%m%d%H}")
        kinds = ("hanging", "broken", "sound")
        sources = "".join(f'{{ url = "{url}/{kind}/{query}", name = "{name}" }}, ' for kind in kinds)
        webhook = f"{url}/hook/{{secret:HUB_KEY}}"
        rig.configure(f'[tropopause]\nsources = [{sources}"in"]', store=bucket, webhook=webhook)
        rig.deliver(NOON - HOUR)
        with rig.daemon(HUB_KEY=SECRET) as daemon:
            wait_until(lambda: len(rig.logged("product_published")) == 2 and rig.logged("webhook_failed"))
            shown = everything_shown(rig, daemon)
        released.set()
    assert b"/broken/" in shown
    assert SECRET.encode() not in shown
