"""The one HTTP client. A URL may hold a key, so errors name a label and quote nothing of the answer."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote, urljoin
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3.exceptions import HTTPError, NewConnectionError, ProtocolError
from urllib3.util import parse_url

from opsd.errors import StoreError

MAX_BODY_BYTES = 1 << 30
_TIMEOUT_SECONDS = 30
_TRANSFER_SECONDS = 600
_MOST_REDIRECTS = 5


class RefusedError(StoreError):
    """The server answered, but not with success."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


def exchange(
    url: str, label: str, json_body: bytes | None = None, headers: Mapping[str, str] | None = None
) -> bytes:
    """GET, or POST a body. `headers` go to the URL's own server only.

    A POST follows no redirect: the page at its end may well say 200, and do nothing with the body.
    """
    deadline = time.monotonic() + _TRANSFER_SECONDS
    sent = {**(headers or {}), **({"Content-Type": "application/json"} if json_body else {})}
    for _ in range(1 + _MOST_REDIRECTS):
        with _response(url, label, json_body, sent) as response:
            status, target = response.status, response.get_redirect_location()
            if 200 <= status < 300:
                return _body(response, label, deadline)
            if not target:
                raise RefusedError(f"{label} answered {status}", status)
            if json_body:
                raise RefusedError(f"{label} answered {status}, a redirect; set its final address", status)
            previous, url = url, urljoin(url, target)
            if _server(url) != _server(previous):
                sent = {name: value for name, value in sent.items() if name.lower() == "range"}
    raise RefusedError(f"{label} redirects more than {_MOST_REDIRECTS} times", status)


@contextmanager
def _response(
    url: str, label: str, body: bytes | None, headers: Mapping[str, str]
) -> Iterator[urllib3.BaseHTTPResponse]:
    # Its warnings quote the URL.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    try:
        with (
            _connections(url) as connections,
            connections.request(
                "POST" if body else "GET",
                url,
                body=body,
                headers=headers,
                timeout=_TIMEOUT_SECONDS,
                retries=False,
                redirect=False,
                preload_content=False,
            ) as response,
        ):
            yield response
    except ProtocolError:
        raise StoreError(f"{label} broke off before the end of its answer") from None
    except (HTTPError, OSError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, NewConnectionError) else error
        reason = getattr(cause, "strerror", None) or type(cause).__name__
        raise StoreError(f"{label} did not answer: {reason}") from None


def _connections(url: str) -> urllib3.PoolManager:
    """Direct, or through the proxy that `https_proxy`, `http_proxy` and `no_proxy` choose."""
    target = parse_url(url)
    proxy = getproxies().get(target.scheme or "")
    if not proxy or proxy_bypass(target.netloc or ""):
        return urllib3.PoolManager()
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = parse_url(proxy).auth
    return urllib3.ProxyManager(
        proxy, proxy_headers=urllib3.make_headers(proxy_basic_auth=login and unquote(login))
    )


def _body(response: urllib3.BaseHTTPResponse, label: str, deadline: float) -> bytes:
    body = bytearray()
    while chunk := response.read1(1 << 20, decode_content=False):
        body += chunk
        if len(body) > MAX_BODY_BYTES or time.monotonic() > deadline:
            raise StoreError(f"{label} sent more than 1 GiB, or for more than ten minutes")
    return bytes(body)


def _server(url: str) -> tuple[str | None, str | None]:
    parts = parse_url(url)
    return parts.scheme, parts.netloc
