"""The status page, in Chromium."""

from collections import Counter
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.daemon.loop.engine import Engine
from opsd.ledger import facts
from opsd.ledger.lock import daemon_lock
from opsd.monitoring.http import listening
from opsd.times import HOUR
from tests.daemon.rig import NOON, TROPOPAUSE, TW3
from tests.operations.test_check import ROWS
from tests.servers import fetch, program, wait_until

# Without these, Chromium calls home.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "\"'><img src=x onerror=\"document.title='taken'\"><script>alert(1)<\\script>{{ 7*7 }}&amp;"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[*QUIET, "--disable-sync"])


@pytest.fixture
def visit(rig, browser):
    """Opens the page of the rig's site. The engine stands still, but for drawing a picture if asked."""

    @contextmanager
    def visit(draw=False):
        with (
            daemon_lock(rig.folder / "state"),
            Instance.open(load_config(rig.path), writing=True) as site,
            Engine(site, draws=True) as engine,
            listening(engine, lambda readiness: None) as address,
            browser.new_page() as page,
        ):
            if draw:
                wait_until(lambda: engine.turn() or facts.PICTURE.get(site.ledger, "tropopause"))
            asked, complaints = [], []
            page.on("request", lambda request: asked.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            page.goto(f"http://{address}/")
            yield page
            assert all(url.startswith(f"http://{address}/") for url in asked)
            assert not complaints

    return visit


def shades(page, pipeline="tropopause"):
    return page.locator(f"#{pipeline} .strip .cell").evaluate_all("cells => cells.map(c => c.classList[1])")


def verdict(page, pipeline="tropopause"):
    return page.inner_text(f"#{pipeline} h2 .verdict")


def test_it_shows_hours_picture_model_and_requests_until_a_withdrawal(rig, visit):
    rig.deliver()
    rig.deliver(NOON - 2 * HOUR)
    rig.run()
    with visit(draw=True) as page:
        assert shades(page) == ["missing"] * 45 + ["published", "missing", "published"]
        assert verdict(page) == "On time"
        assert page.eval_on_selector("#tropopause img", "picture => picture.naturalWidth") > 400
        assert page.inner_text("figcaption") == "2025-01-15 12:00 UTC"
        assert rig.latest()["model"] in page.inner_text("#tropopause")
        assert "It learnt from this: Radiances computed" in page.inner_text("#tropopause")
        assert page.locator("script, form, button, input").count() == 0
        assert page.request.post(page.url).status == 501

    rig.opsd("withdraw", "tropopause", "--from", NOON, "--to", NOON + HOUR, "--reason", "striped")
    rig.reprocess("--reason", "after the outage")
    with visit() as page:
        assert (shades(page)[-1], verdict(page)) == ("withdrawn", "Late")
        assert page.locator("img").count() == 0
        assert fetch(f"{page.url}pictures/tropopause.png")[0] == 404
        assert "0 of 49 slots" in page.inner_text("#requests")
        assert "after the outage" in page.inner_text("#requests")


def test_file_names_and_messages_stay_text(rig, visit):
    (path,) = rig.deliver(rename=lambda name: MARKUP + name)
    path.write_bytes(b"not a granule")
    rig.deliver(NOON - HOUR)
    rig.run()
    rig.opsd("withdraw", "tropopause", "--from", NOON - HOUR, "--to", NOON, "--reason", MARKUP)
    rig.opsd("pause", "tropopause", "--reason", MARKUP)
    rig.reprocess("--reason", MARKUP)
    with visit() as page:
        assert verdict(page) == "Paused"
        assert page.title() == "opsd status"
        assert page.locator("img, script").count() == 0
        assert path.name in page.inner_text("#tropopause")
        assert page.inner_text("body").count(MARKUP) == 3
        assert page.get_attribute(".strip .withdrawn", "title").endswith(MARKUP)
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_station_has_hours_too_and_a_missing_model_is_plain(rig, visit):
    rig.configure(TROPOPAUSE + TW3, bundled_models=False).deliver()
    (rig.inbox / "US-Tw3.csv").write_text(ROWS)
    rig.run()
    with visit() as page:
        assert (shades(page)[-1], verdict(page)) == ("no_model", "No model")
        assert "opsd train tropopause" in page.inner_text("#tropopause .alarm")
        # The last row is of 07:00 UTC, and it is 12:17.
        assert shades(page, "stations")[-7:] == ["degraded"] + ["missing"] * 3 + ["waiting"] * 3
        assert verdict(page, "stations") == "Station silent"


def test_it_renders_before_the_first_poll_and_out_of_season(rig, visit):
    rig.configure(f"{TROPOPAUSE}months = [7]\n{TW3}")
    with visit() as page:
        assert (Counter(shades(page)), verdict(page)) == ({"out_of_season": 48}, "Not polling")
        assert "no product yet" in page.inner_text("#stations")
        assert fetch(f"{page.url}pictures/../ledger.sqlite")[0] == 404
