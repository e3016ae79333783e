"""The status page, in Chromium."""

import re
import threading
from collections import Counter
from contextlib import contextmanager

import psutil
import pytest
from playwright.sync_api import sync_playwright

from opsd.config import load_config
from opsd.daemon.instance import Instance
from opsd.daemon.loop.engine import Engine
from opsd.ledger import facts, slots
from opsd.ledger.lock import daemon_lock
from opsd.ledger.slots import ProductRecord, Slot, State
from opsd.monitoring.http import listening
from opsd.times import HOUR, floor_month
from tests.daemon.rig import NOON, STATION, TROPOPAUSE, TW3
from tests.operations.test_check import ROWS
from tests.servers import LIMIT_SECONDS, fetch, program

DESKTOP = {"width": 1280, "height": 900}
PHONE = {"width": 360, "height": 740}
# Without these, Chromium calls home.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
MARKUP = "\"'><img src=x onerror=\"document.title='taken'\"><script>alert(1)<\\script>{{ 7*7 }}&amp;"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=[*QUIET, "--disable-sync"])


@pytest.fixture
def visit(rig, browser):
    """Opens the page of the rig's site, whose engine stands still. Pictures are drawn only if asked."""

    @contextmanager
    def visit(draw=False, health=lambda readiness: None):
        with (
            daemon_lock(rig.folder / "state"),
            Instance.open(load_config(rig.path), writing=True) as site,
            Engine(site) as engine,
            listening(engine, health) as address,
            browser.new_page(viewport=DESKTOP) as page,
        ):
            asked = []
            page.complaints = []
            page.set_default_timeout(1000 * LIMIT_SECONDS)
            page.on("request", lambda request: asked.append(request.url))
            page.on("console", lambda message: page.complaints.append(message.text))
            page.on("pageerror", lambda error: page.complaints.append(error))
            if not draw:
                page.route("**/pictures/*", lambda route: route.fulfill(status=204))
            page.clock.install(time=NOON)
            page.clock.pause_at(NOON + HOUR)
            page.goto(f"http://{address}/")
            yield page
            assert all(url.startswith(f"http://{address}/") for url in asked)
            assert not page.complaints

    return visit


def look(page, path):
    """Checks a view at both sizes, and leaves its screenshots in the test's folder."""
    assert page.locator("[title], form, button, input, main script").count() == 0
    assert len(page.request.get(page.url).body()) < 300_000
    for size in (PHONE, DESKTOP):
        page.set_viewport_size(size)
        assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
        widths = page.locator("a.cell").evaluate_all("cells => cells.map(cell => cell.offsetWidth)")
        assert min(widths, default=24) >= 22
        page.screenshot(path=f"{path}-{size['width']}.png", clip={"x": 0, "y": 0} | size)


def follow(page, selector):
    with page.expect_navigation():
        page.locator(selector).first.click()


def stations(count):
    return "".join(STATION.format(f"S{n:04}", f"S{n:04}", 38.1, -121.6, -4, "-08:00") for n in range(count))


def shades(page, pipeline="tropopause", only=""):
    return page.locator(f"#{pipeline} .cell{only}").evaluate_all("cells => cells.map(c => c.classList[1])")


def verdict(page, pipeline="tropopause"):
    return page.inner_text(f"#{pipeline} h2 .verdict")


def test_a_cell_opens_its_slot_with_picture_and_download_until_a_withdrawal(rig, visit):
    (granule,) = rig.deliver(NOON - 2 * HOUR)
    rig.deliver()
    rig.reprocess("--reason", "first try", start=NOON - 2 * HOUR)
    rig.run()
    others = set(psutil.Process().children())
    with visit(draw=True) as page:
        assert shades(page) == ["missing"] * 45 + ["published", "missing", "published"]
        assert (page.inner_text("#summary"), verdict(page)) == ("All is well", "On time")
        assert page.eval_on_selector("#tropopause img", "picture => picture.width") > 600
        assert page.inner_text("figcaption") == "2025-01-15 12:00 UTC"
        assert rig.latest()["model"] in page.inner_text("#tropopause")
        assert "It learnt from this: Radiances computed" in page.inner_text("#tropopause")
        assert re.search(r"done 3 of 3 slots.*1 no input.*first try", page.inner_text("#requests"), re.S)
        assert page.request.post(page.url).status == 501
        assert 19 in [child.nice() for child in set(psutil.Process().children()) - others]
        look(page, rig.folder / "site")

        page.focus("nav a:last-child")
        for key in ("Tab", "ArrowLeft"):
            page.keyboard.press(key)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert page.inner_text("#slot h2") == "tropopause 2025-01-15 11:00 UTC"
        assert page.inner_text("#state").startswith("missing")
        follow(page, "[rel=prev]")
        assert granule.name in page.inner_text("#inputs")
        assert "published" in page.inner_text("#runs")
        assert page.locator("#slot .verdict").all_inner_texts() == ["simulated", "unverified"]
        assert page.eval_on_selector("img", "picture => picture.naturalWidth") > 600
        look(page, rig.folder / "slot")
        with page.expect_download() as download:
            page.click("[download]")
        key = rig.explain(NOON - 2 * HOUR)["key"]
        assert key.endswith(f"/{download.value.suggested_filename}")
        assert download.value.path().read_bytes() == rig.store.get(key)
        for _ in range(2):
            follow(page, "[rel=next]")
        assert page.locator("[rel=next]").count() == 0
        noon = page.url.partition("?")[2]

    rig.opsd("withdraw", "tropopause", "--from", NOON, "--to", NOON + HOUR, "--reason", "striped")
    with visit() as page:
        assert (shades(page)[-1], verdict(page)) == ("withdrawn", "Late")
        assert page.inner_text("#summary") == "Late: 1 problem needs attention"
        assert page.inner_text("figcaption") == "2025-01-15 10:00 UTC"
        assert fetch(f"{page.url}pictures/tropopause.png?{noon}")[0] == 404
        assert fetch(f"{page.url}product?{noon}")[0] == 404
        follow(page, ".strip .withdrawn")
        assert page.inner_text("#state").endswith("striped")
        assert page.locator("img, [download]").count() == 0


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
        assert page.locator("img, main script").count() == 0
        assert path.name in page.inner_text("#tropopause")
        assert page.inner_text("body").count(MARKUP) == 3
        assert "running" in page.inner_text("#requests")
        assert "0 of 49 slots" in page.inner_text("#requests")
        look(page, rig.folder / "site")
        follow(page, ".strip .withdrawn")
        assert page.inner_text("#state").endswith(MARKUP)
        follow(page, "[rel=next]")
        assert path.name in page.inner_text("#inputs")
        assert page.locator("img, main script").count() == 0


def test_each_of_three_stations_has_its_view_and_a_missing_model_is_plain(rig, visit):
    rig.configure(TROPOPAUSE + TW3 + stations(2), bundled_models=False).deliver()
    (rig.inbox / "US-Tw3.csv").write_text(ROWS)
    rig.run()
    with visit() as page:
        assert (shades(page)[-1], verdict(page)) == ("no_model", "No model")
        assert "opsd train tropopause" in page.inner_text("#tropopause .alarm")
        # The last row is of 07:00 UTC, and it is 12:17.
        assert (
            shades(page, "stations", "[href*=US-Tw3]")[-7:]
            == ["degraded"] + ["missing"] * 3 + ["waiting"] * 3
        )
        assert verdict(page, "stations") == "Station silent"
        look(page, rig.folder / "site")
        follow(page, "h3 >> text=S0001")
        assert "S0001 is late" in page.inner_text("main")
        assert "US-Tw3" not in page.inner_text("main")
        follow(page, "text=all stations")
        follow(page, "text=US-Tw3")
        assert page.inner_text("figcaption") == "US-Tw3, 2025-01"
        look(page, rig.folder / "station")
        follow(page, "[aria-label^='2025-01-15 08:00']")
        assert page.inner_text("#hour") == "2025-01-15 08:00 UTC is missing: it has no accepted value"
        assert "US-Tw3.csv" in page.inner_text("#inputs")
        assert fetch(page.eval_on_selector("[download]", "link => link.href"))[0] == 200
        assert "simulated" not in page.inner_text("#slot")
        month = page.url.partition("?")[2]

    span = "--from", NOON - 10 * HOUR, "--to", NOON - 8 * HOUR
    rig.opsd("pause", "stations")
    rig.opsd("withdraw", "stations", "--station", "US-Tw3", *span, "--reason", "a bird")
    with visit() as page:
        assert shades(page, "stations").count("withdrawn") == 2
        assert fetch(f"{page.url}product?{month}")[0] == 404
        assert fetch(f"{page.url}pictures/stations.png?{month}")[0] == 404
        follow(page, "#stations .withdrawn")
        assert page.inner_text("#hour") == "2025-01-15 02:00 UTC is withdrawn: a bird"


def test_a_thousand_stations_make_a_small_page_on_which_none_is_lost(rig, visit):
    rig.configure(stations(1000), bundled_models=False)
    (rig.folder / "state").mkdir()
    with Instance.open(load_config(rig.path), writing=True) as site, site.ledger.transaction():
        facts.POLLED.set(site.ledger, site.clock.now())
        measured = f"{2 ** (14 * 24 + 12) - 1:x}"
        record = ProductRecord(
            sha256="0", recipe="", revision=1, fingerprint="", model="m", measured=measured
        )
        for series in list(site.config.series())[:400]:
            month = series.at(floor_month(NOON))
            slots.save(site.ledger, Slot(month, State.PUBLISHED, product=record, published=NOON))
    with visit() as page:
        assert page.inner_text("#summary") == "Station silent: 600 problems need attention"
        assert "595 more" in page.inner_text("#attention")
        assert page.inner_text("h3 a") == "S0400"
        look(page, rig.folder / "site")
        follow(page, "text=All 1000 stations")
        look(page, rig.folder / "stations")
        names = page.locator("td a").all_inner_texts()
        for number in (2, 3, 4):
            follow(page, f"text=Page {number}")
            names += page.locator("td a").all_inner_texts()
        assert names == [f"S{n % 1000:04}" for n in range(400, 1400)]


def test_an_open_page_keeps_its_focus_and_says_when_it_is_out_of_date(rig, visit):
    rig.configure()
    troubles = []
    thawed = threading.Event()

    def health(readiness):
        thawed.wait()
        return next(iter(troubles), None)

    with visit(health=health) as page:
        warning = page.locator("#outdated")
        page.focus(".strip a:nth-child(7)")
        with page.expect_request("**/healthz"):
            page.clock.run_for(30_000)
        assert warning.is_hidden()
        page.clock.run_for(15_000)
        warning.wait_for()
        assert "out of date" in warning.inner_text()

        thawed.set()
        page.clock.run_for(30_000)
        warning.wait_for(state="hidden")
        assert page.evaluate("document.activeElement.matches('.strip a:nth-child(7)')")

        troubles.append("the main loop is stuck")
        page.clock.run_for(30_000)
        warning.wait_for()
        page.complaints[:] = [one for one in page.complaints if "503" not in one]


def test_it_renders_before_the_first_poll_and_out_of_season(rig, visit):
    rig.configure(f"{TROPOPAUSE}months = [7]\n{TW3}")
    with visit() as page:
        assert (Counter(shades(page)), verdict(page)) == ({"out_of_season": 48}, "Not polling")
        assert "no product yet" in page.inner_text("#stations")
        assert fetch(f"{page.url}pictures/../ledger.sqlite")[0] == 404
        for query in ("", "pipeline=x", "pipeline=tropopause&time=soon", "pipeline=stations&station=../x"):
            for path in ("slot", "station", "product"):
                assert fetch(f"{page.url}{path}?{query}")[0] == 404
        assert fetch(f"{page.url}stations?pipeline=stations&page=2")[0] == 404
