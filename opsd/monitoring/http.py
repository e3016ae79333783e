"""The read-only HTTP server: metrics, health and the status page."""

import hashlib
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, quote

import structlog
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from opsd.daemon.instance import Instance
from opsd.daemon.loop.engine import Engine
from opsd.errors import StoreError, UsageError
from opsd.ledger import slots
from opsd.ledger.slots import Slot
from opsd.monitoring import metrics, page
from opsd.monitoring.pictures import Pictures
from opsd.pipelines import PIPELINES
from opsd.processing.keys import product_key
from opsd.series import Series
from opsd.storage.store import open_store
from opsd.times import parse_time

log = structlog.get_logger()
_TEXT = "text/plain; charset=utf-8"
_HTML = "text/html; charset=utf-8"
_ASSETS = {"/page.css": "text/css; charset=utf-8", "/page.js": "text/javascript; charset=utf-8"}
_POLICY = "default-src 'none'; img-src 'self' data:; style-src 'self'; script-src 'self'; connect-src 'self'"
# Asked with whether readiness is meant, it gives what is wrong, or None.
HealthCheck = Callable[[bool], str | None]


class Answer(NamedTuple):
    body: bytes
    content_type: str = _TEXT
    status: HTTPStatus = HTTPStatus.OK
    # The name under which a browser saves it.
    file_name: str | None = None


def bind(listen: str) -> socket.socket:
    host, _, port = listen.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), int(port)), family=family)
    except OSError as error:
        raise UsageError(f"cannot listen on {listen}: {error}; change `listen`") from None


@contextmanager
def listening(engine: Engine, health_check: HealthCheck) -> Iterator[str]:
    """Serve for as long as the block lasts, and give the address."""
    listen = engine.instance.config.listen
    with _Server(bind(listen), engine, health_check) as server, closing(server.pictures):
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"{listen.rpartition(':')[0]}:{server.socket.getsockname()[1]}"
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    """Not HTTPServer, which looks the host's name up and can hang where there is no DNS."""

    daemon_threads = True

    def __init__(self, bound: socket.socket, engine: Engine, health_check: HealthCheck) -> None:
        super().__init__(bound.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket, self._engine, self._health_check = bound, engine, health_check
        self.pictures = Pictures()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that went away is no event."""

    def answer(self, path: str, query: dict[str, str]) -> Answer:
        if path in ("/healthz", "/readyz"):
            trouble = self._health_check(path == "/readyz")
            return _unavailable(trouble) if trouble else Answer(b"ok\n")
        if path in _ASSETS:
            return Answer((page.TEMPLATES / path[1:]).read_bytes(), _ASSETS[path])
        running = self._engine.instance
        with Instance.open(running.config, running.clock) as instance:
            try:
                return self._read(instance, path, query)
            except UsageError as error:
                return Answer(f"{error}\n".encode(), status=HTTPStatus.NOT_FOUND)

    def _read(self, instance: Instance, path: str, query: dict[str, str]) -> Answer:
        """Raises UsageError if there is no such thing."""
        if path == "/metrics":
            return Answer(metrics.render(instance, self._engine.disk_error), CONTENT_TYPE_PLAIN_0_0_4)
        if path == "/product":
            return _download(instance, _slot(instance, query))
        for name in PIPELINES:
            if path == f"/pictures/{name}.png":
                return self._picture(instance, _slot(instance, query | {"pipeline": name}))
        return Answer(self._view(instance, path, query).encode(), _HTML)

    def _view(self, instance: Instance, path: str, query: dict[str, str]) -> str:
        number = query.get("page", "1")
        if path == "/":
            return page.render(instance, self._engine.disk_error)
        if path == "/stations" and number.isdecimal() and len(number) < 9:
            return page.render_stations(instance, query.get("pipeline", ""), int(number))
        if path == "/station":
            return page.render_station(instance, _series(instance, query))
        if path == "/slot":
            return page.render_slot(instance, _series(instance, query), parse_time(query.get("time", "")))
        raise UsageError("not found")

    def _picture(self, instance: Instance, slot: Slot) -> Answer:
        picture = self.pictures.get(instance, slot.id, _digest(slot))
        # It may have been withdrawn while it was drawn.
        _digest(slots.get(instance.ledger, slot.id))
        return Answer(picture, "image/png") if picture else _unavailable("it cannot be drawn now")


def _series(instance: Instance, query: dict[str, str]) -> Series:
    return instance.config.one_series(query.get("pipeline", ""), query.get("station"))


def _slot(instance: Instance, query: dict[str, str]) -> Slot:
    """Without a time, that of the newest product."""
    series = _series(instance, query)
    if "time" in query:
        start = PIPELINES[series.pipeline].calendar.floor(parse_time(query["time"]))
        return slots.get(instance.ledger, series.at(start))
    now = instance.clock.now()
    return slots.newest_product(instance.ledger, series, now) or slots.unseen(series.at(now))


def _digest(slot: Slot) -> str:
    """The ledger says what may be shown: the store may hold a withdrawn product a little longer."""
    if slot.product is None:
        raise UsageError(f"the slot has no product: it is {slot.state}")
    return slot.product.sha256


def _download(instance: Instance, slot: Slot) -> Answer:
    digest = _digest(slot)
    key = product_key(*slot.id)
    try:
        data = open_store(instance.config.store_location).get(key)
    except StoreError as error:
        return _unavailable(str(error))
    if data is None or hashlib.sha256(data).hexdigest() != digest:
        return _unavailable("the store does not hold this revision; if that lasts, run `opsd check --deep`")
    return Answer(data, "application/x-netcdf", file_name=key.rpartition("/")[2])


def _unavailable(cause: str) -> Answer:
    return Answer(f"{cause}\n".encode(), status=HTTPStatus.SERVICE_UNAVAILABLE)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        try:
            answer = self.server.answer(path, dict(parse_qsl(query)))
        except Exception:
            log.exception("http_failed")
            answer = Answer(b"see the daemon's log\n", status=HTTPStatus.INTERNAL_SERVER_ERROR)
        self.send_response(answer.status)
        self.send_header("Content-Type", answer.content_type)
        self.send_header("Content-Length", str(len(answer.body)))
        if answer.file_name:
            self.send_header("Content-Disposition", f"attachment; filename={quote(answer.file_name)}")
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(answer.body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not worth a line each."""
