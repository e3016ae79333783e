"""The manual against the program. Commands in `sh` blocks are run; the rest need a site's own archive."""

import re
import shlex
from pathlib import Path

import pytest
from pydantic import BaseModel
from typer.main import get_command

from opsd import config
from opsd.cli.main import app
from opsd.config import load_config
from opsd.pipelines.profiles import settings as profiles
from opsd.pipelines.stations import settings as stations
from opsd.pipelines.tropopause import settings as tropopause
from opsd.settings import base, training
from opsd.times import HOUR
from tests.daemon.rig import NOON

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("models/**/README.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    return [shlex.split(line, comments=True)[1:] for line in text.splitlines() if line.startswith("opsd ")]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if commands("".join(blocks(p, "sh")))], ids=lambda p: p.name
)
def test_the_examples_run(rig, page, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.deliver(NOON - HOUR)
    rig.deliver()
    rig.run()
    for words in commands("".join(blocks(page, "sh"))):
        rig.opsd(*words)


@each_page
def test_every_command_and_option_that_is_named_exists(page):
    inline = re.findall(r"`(opsd [a-z][^`]*)`", page.read_text().replace("\n", " "))
    for words in commands("\n".join([*inline, *blocks(page, "text"), *blocks(page, "sh")])):
        command = get_command(app)
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {"--help", *(name for p in command.params for name in (*p.opts, *p.secondary_opts))}
        assert {word for word in words if word.startswith("--")} <= known


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@each_page
def test_configurations_load(page, tmp_path):
    place = 'latitude = 0\nlongitude = 0\nelevation = 0\nutc_offset = "+00:00"\n'
    for text in blocks(page, "toml"):
        # An excerpt of a station's table leaves the place out.
        names = set(re.findall(r"^\[+stations\.([\w-]+)\.", text, re.MULTILINE))
        head = "".join(f"[stations.{name}]\n{place}" for name in names if f"[stations.{name}]" not in text)
        (tmp_path / "opsd.toml").write_text(head + text)
        loaded = load_config(tmp_path / "opsd.toml")
        assert loaded.model_fields_set or loaded.series()


def test_every_setting_is_described():
    modules = (base, profiles, config, stations, training, tropopause)
    tables = {
        t for m in modules for t in vars(m).values() if isinstance(t, type) and issubclass(t, BaseModel)
    }
    names = {field.alias or name for table in tables for name, field in table.model_fields.items()}
    words = set(
        re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", (ROOT / "docs/configuration.md").read_text())))
    )
    assert names - words == set()
