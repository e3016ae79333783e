import pytest

from opsd.errors import StoreError
from opsd.storage import http
from opsd.storage.http import RefusedError, exchange
from tests.servers import free_port, web_server


def test_a_get_follows_redirects_and_keeps_its_token_from_other_servers():
    here, there = [], []
    with (
        web_server(lambda path, body: (200, b"file"), there) as other,
        web_server(lambda path, body: (302, b"", {"Location": "/b" if path == "/a" else other}), here) as url,
    ):
        assert exchange(f"{url}/a", "it", headers={"Authorization": "Bearer t"}) == b"file"
    assert [headers["Authorization"] for headers in here + there] == ["Bearer t", "Bearer t", None]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_post_that_is_redirected_has_not_been_delivered(status):
    def answer(path, body):
        return (200, b"Log in") if path == "/login" else (status, b"", {"Location": "/login"})

    with web_server(answer) as url, pytest.raises(RefusedError, match="redirect; set its final address"):
        exchange(url, "the webhook", b"{}")


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((302, b"", {"Location": "/again?key=s3cret"}), "more than 5 times"),
        ((302, b"", {"Location": "file:///s3cret"}), "did not answer"),
        ((200, b"half", {"Content-Length": 8}), "broke off"),
        ((500, b"s3cret"), "answered 500"),
    ],
)
def test_a_failure_names_the_label_and_not_the_key(answer, message):
    with web_server(lambda path, body: answer) as url, pytest.raises(StoreError, match=message) as failure:
        exchange(f"{url}/?key=s3cret", "the hub")
    assert str(failure.value).startswith("the hub") and "s3cret" not in str(failure.value)


def test_a_closed_port_and_a_slow_answer_are_errors(monkeypatch):
    with pytest.raises(StoreError, match="did not answer: Connection refused"):
        exchange(f"http://127.0.0.1:{free_port()}", "it")
    monkeypatch.setattr(http, "_TRANSFER_SECONDS", -1)
    with web_server(lambda path, body: (200, b"x")) as url, pytest.raises(StoreError, match="ten minutes"):
        exchange(url, "it")


def test_the_environments_proxy_is_used(monkeypatch):
    seen, target = [], f"http://127.0.0.1:{free_port()}/file"
    with web_server(lambda path, body: (200, path.encode()), seen) as proxy:
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("http_proxy", proxy.replace("//", "//Aladdin:open%20sesame@"))
        assert exchange(target, "it") == target.encode()
    # The example of RFC 7617.
    assert seen[0]["Proxy-Authorization"] == "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="
