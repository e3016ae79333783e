"""The read-only HTTP server: metrics, health and the status page."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any

import structlog
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from opsd.daemon import metrics, page
from opsd.daemon.engine import Engine
from opsd.daemon.pictures import picture_path
from opsd.daemon.site import Site
from opsd.errors import UsageError
from opsd.pipelines import NAMES

log = structlog.get_logger()
_TEXT = "text/plain; charset=utf-8"
_POLICY = "default-src 'none'; img-src 'self'; style-src 'unsafe-inline'"
# Asked with whether readiness is meant, it gives what is wrong, or None.
Ailment = Callable[[bool], str | None]


@contextmanager
def listening(engine: Engine, ailment: Ailment) -> Iterator[str]:
    """Serve for as long as the block lasts, and give the address."""
    listen = engine.site.config.listen
    host, _, port = listen.rpartition(":")
    try:
        server = _Server(host.strip("[]"), int(port), engine, ailment)
    except (OSError, OverflowError) as error:
        raise UsageError(f"cannot listen on {listen}: {error}; change `listen`") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        try:
            yield f"{host}:{server.server_address[1]}"
        finally:
            server.shutdown()


class _Server(ThreadingHTTPServer):
    def __init__(self, host: str, port: int, engine: Engine, ailment: Ailment) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._engine, self._ailment = engine, ailment
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        # HTTPServer's own looks the host's name up, which can hang where there is no DNS.
        TCPServer.server_bind(self)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that went away is no event."""

    def answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        running = self._engine.site
        if path in ("/healthz", "/readyz"):
            trouble = self._ailment(path == "/readyz")
            return (
                HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK,
                _TEXT,
                f"{trouble or 'ok'}\n".encode(),
            )
        if path in ("/", "/metrics"):
            with Site.open(running.config, running.clock) as site:
                if path == "/":
                    return HTTPStatus.OK, "text/html; charset=utf-8", page.render(site).encode()
                return (
                    HTTPStatus.OK,
                    CONTENT_TYPE_PLAIN_0_0_4,
                    metrics.render(site, not self._engine.disk_error),
                )
        for name in NAMES:
            picture = picture_path(running.config.state_dir, name)
            if path == f"/pictures/{name}.png" and picture.exists():
                return HTTPStatus.OK, "image/png", picture.read_bytes()
        return HTTPStatus.NOT_FOUND, _TEXT, b"not found\n"


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 10

    def do_GET(self) -> None:
        try:
            status, content_type, body = self.server.answer(self.path.partition("?")[0])
        except Exception:
            log.exception("http_failed")
            status, content_type, body = HTTPStatus.INTERNAL_SERVER_ERROR, _TEXT, b"see the daemon's log\n"
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Content-Security-Policy", _POLICY)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes are not worth a line each."""
