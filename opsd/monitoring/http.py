"""The read-only HTTP server: metrics, health and the status page."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

import structlog
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from opsd.daemon.instance import Instance
from opsd.daemon.loop.engine import Engine
from opsd.errors import UsageError
from opsd.monitoring import metrics, page, pictures
from opsd.pipelines import PIPELINES

log = structlog.get_logger()
_TEXT = "text/plain; charset=utf-8"
_POLICY = "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'"
# Asked with whether readiness is meant, it gives what is wrong, or None.
HealthCheck = Callable[[bool], str | None]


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
    with _Server(bind(listen), engine, health_check) as server:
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

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that went away is no event."""

    def answer(self, path: str) -> tuple[HTTPStatus, str, bytes]:
        running = self._engine.instance
        if path in ("/healthz", "/readyz"):
            trouble = self._health_check(path == "/readyz")
            return (
                HTTPStatus.SERVICE_UNAVAILABLE if trouble else HTTPStatus.OK,
                _TEXT,
                f"{trouble or 'ok'}\n".encode(),
            )
        with Instance.open(running.config, running.clock) as instance:
            if path == "/":
                return (
                    HTTPStatus.OK,
                    "text/html; charset=utf-8",
                    page.render(instance, self._engine.disk_error).encode(),
                )
            if path == "/metrics":
                return (
                    HTTPStatus.OK,
                    CONTENT_TYPE_PLAIN_0_0_4,
                    metrics.render(instance, self._engine.disk_error),
                )
            for name in PIPELINES:
                if path == f"/pictures/{name}.png" and pictures.shown(instance, name):
                    return HTTPStatus.OK, "image/png", pictures.path_of(instance, name).read_bytes()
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
