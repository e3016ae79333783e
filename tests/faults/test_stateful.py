"""Seeded stories of arrivals, commands, restores, lost disks, store faults and kills, in any order.

A station runs the real pipeline, and the toy stands in for the satellite ones. What must hold is checked at
every write to the store and after every step. OPSD_TEST_SEED plays one story, and prints its steps.
"""

import json
import math
import os
import pickle
import random
import shutil
from datetime import UTC, datetime, timedelta
from itertools import takewhile

import numpy as np
import pytest
import structlog

from opsd.config import load_config
from opsd.daemon.publish import catch_up, owner, uploads
from opsd.ledger import facts, history, inputs, outbox, requests
from opsd.ledger.outbox import Kind
from opsd.ledger.requests import Reprocess
from opsd.monitoring.health import Severity, assess
from opsd.monitoring.status import read_status
from opsd.operations import commands, spool, withdrawal
from opsd.operations.rebuild import rebuild
from opsd.pipelines import PIPELINES
from opsd.pipelines.stations.stored.scene import Stored
from opsd.processing import keys
from opsd.series import HOURLY, MONTHLY, Series
from opsd.storage.sources import local_entry
from opsd.times import HOUR, floor_hour, hours
from tests.contract import toy
from tests.daemon.rig import Rig
from tests.daemon.test_stations import table
from tests.faults.machine import BrokenRule, Killed, Machine
from tests.faults.rig import IS_LONG

STEPS_PER_STORY = 250
STORIES = 400 if IS_LONG else 30
# Stories cross the end of a month. Their hours stay open to the end, so that none needs a request.
START = datetime(2025, 1, 31, 20, 20, tzinfo=UTC)
FIRST_ROW = floor_hour(START) - 30 * HOUR
OPEN_HOURS = 36
STATION, TOY = Series("stations", "A"), Series("toy")
WEIGHTS = {
    "work": 30,
    "settle": 5,
    "wait": 9,
    "granule": 8,
    "rows": 3,
    "rotate": 1.5,
    "correct": 0.5,
    "misstamp": 0.4,
    "foreign_file": 0.4,
    "pause": 1,
    "resume": 1.5,
    "withdraw": 2,
    "reprocess": 1.2,
    "cancel": 0.3,
    "store_fault": 2.5,
    "heal": 4,
    "kill": 1.5,
    "kill_while_writing": 1.5,
    "kill_worker": 0.4,
    "back_up": 2,
    "restore": 2,
    "lose_disk": 0.7,
}


def rows_of(content):
    return {digest for rows in Stored.from_scene(pickle.loads(content[0])).blocks for digest in rows.digests}


class Story:
    def __init__(self, folder, seed, monkeypatch):
        self.chance = random.Random(seed)
        self.rig = Rig(folder).configure(
            toy.TABLE + table(), catch_up_hours=OPEN_HOURS, workers=2, bundled_models=False
        )
        self.machine = Machine(monkeypatch, load_config(self.rig.path), START, self.check_write)
        self.store = self.machine.store
        # What a calm run would publish: the toy's number and the station's temperature, by hour.
        self.numbers, self.air = {}, {}
        self.in_file = []
        # What operators have ordered, and what they have ever withdrawn.
        self.paused, self.withdrawn, self.ever_withdrawn = set(), set(), set()
        self.has_foreign_rows = False
        # Whether the state folder holds something that is nowhere else, so that losing it must lose that.
        self.is_precious = False
        self.contents = {}
        self.backups = []
        self.machine.start()
        self.rows()
        self.machine.settle()

    def step(self):
        (name,) = self.chance.choices(list(WEIGHTS), list(WEIGHTS.values()))
        try:
            said = getattr(self, name)()
        except Killed:
            said = "killed"
            self.kill()
        if "OPSD_TEST_SEED" in os.environ:
            print(f"{self.machine.now:%d %H:%M}", name, said or "")
        self.check_step()

    # The daemon and the clock.

    def work(self):
        self.machine.seconds += 1
        for _ in range(self.chance.randint(1, 4)):
            self.machine.engine.turn()
            if self.machine.tasks:
                self.machine.run_task(self.chance.randrange(len(self.machine.tasks)))

    def settle(self):
        self.machine.settle()

    def wait(self):
        minutes = self.chance.choice([1, 1, 20, 70])
        # No job outlasts its timeout.
        while minutes > 1 and self.machine.tasks:
            self.machine.run_task()
        self.machine.wait(timedelta(minutes=minutes))
        self.machine.engine.poll()
        if self.chance.random() < 0.2:
            self.machine.engine.sweep()

    # Arrivals.

    def granule(self):
        hour = floor_hour(self.machine.now) - self.chance.choice([0, 0, 0, 1, 2, 4]) * HOUR
        self.numbers[hour] = self.chance.randrange(10**6)
        self.stamp(toy.write(self.rig.inbox, hour, self.numbers[hour]))
        return hour

    def rows(self):
        for hour in hours(max(self.air, default=FIRST_ROW) + HOUR, self.machine.now):
            self.air[hour] = round(5 + 6 * math.sin(hour.timestamp() / 13751) + self.chance.random(), 2)
            self.in_file.append(hour)
        self.write_log()

    def rotate(self):
        """A logger's file is only ever emptied once it has been read."""
        entry = local_entry(str(self.rig.inbox / "A.csv"))
        known = inputs.get(self.machine.ledger, STATION, entry.url)
        has_new_row = max(self.air) < floor_hour(self.machine.now)
        if has_new_row and known and (known.entry.stamp, known.state) == (entry.stamp, "used"):
            self.in_file.clear()
            self.is_precious = True
            self.rows()
            return "done"
        return None

    def correct(self):
        """Not in a file of a few rows, nor after a wrong stamp: there it is taken for a clock's fault."""
        sound = list(takewhile(self.air.__contains__, self.in_file))
        if len(sound) > 7:
            hour = self.chance.choice(sound)
            self.air[hour] = round(self.air[hour] + 0.3, 2)
            self.write_log()

    def misstamp(self):
        self.in_file.append(self.machine.now.replace(year=self.chance.choice([2000, 2045]), minute=0))
        self.write_log()

    def write_log(self, name="A.csv", air=None):
        values = air or {hour: self.air.get(hour, 1.0) for hour in self.in_file}
        text = "".join(f"{hour:%Y%m%d%H%M},{value}\n" for hour, value in values.items())
        (self.rig.inbox / name).write_text(f"TIMESTAMP_END,TA\n{text}")
        self.stamp(self.rig.inbox / name)

    def stamp(self, path):
        """Two writes within one tick of the file system's clock must still look different."""
        self.machine.seconds += 0.001
        os.utime(path, (START.timestamp() + self.machine.seconds,) * 2)

    def foreign_file(self):
        """Another station's file comes by mistake, and is forgotten at the end."""
        self.write_log("A_wrong.csv", {hour: value - 8 for hour, value in list(self.air.items())[:6]})
        self.has_foreign_rows = True

    # Operators.

    def order(self, command):
        """Whether the command was carried out."""
        name = spool.drop(self.machine.config.state_dir, command)
        try:
            while not (answer := history.answer_to(self.machine.ledger, name)):
                self.machine.seconds += 1
                self.machine.engine.turn()
                if self.machine.tasks and not history.answer_to(self.machine.ledger, name):
                    self.machine.run_task()
        finally:
            spool.take_back(self.machine.config.state_dir, name)
        self.is_precious = True
        return answer.status == 0

    def some_range(self, series):
        start = floor_hour(self.machine.now) - self.chance.randint(0, 5) * HOUR
        if series == STATION and self.chance.random() < 0.5:
            return MONTHLY.floor(start), MONTHLY.following(start)
        return start, start + self.chance.randint(1, 4) * HOUR

    def pause(self):
        name = self.chance.choice([TOY, STATION]).pipeline
        self.order(commands.Pause(pipeline=name))
        # An upload that is already under way may arrive.
        while self.machine.tasks:
            self.machine.run_task()
        self.paused.add(name)
        return name

    def resume(self):
        name = self.chance.choice([TOY, STATION]).pipeline
        self.paused.discard(name)
        self.order(commands.Resume(pipeline=name))
        return name

    def withdraw(self):
        series = self.chance.choice([TOY, TOY, STATION])
        start, end = self.some_range(series)
        if self.order(commands.Withdraw(pipeline=series.pipeline, start=start, end=end, reason="wrong")):
            self.ever_withdrawn.add(series)
            if series == TOY:
                self.withdrawn.update(map(TOY.at, hours(start, min(end, self.machine.now))))
        return series.name, start, end

    def reprocess(self):
        series = self.chance.choice([TOY, TOY, STATION])
        start, end = self.some_range(series)
        self.withdrawn -= set(map(series.at, hours(start, end)))
        choice = self.chance.choice([{}, {"only": "all"}, {"from_raw": True}])
        self.order(Reprocess(pipeline=series.pipeline, start=start, end=end, **choice))
        return series.name, start, end, choice

    def cancel(self):
        self.order(commands.Cancel(request=requests.last_id(self.machine.ledger)))

    # Faults.

    def store_fault(self):
        failing = self.chance.choice(
            ["scenes/", "stations/A/2", "toy/2", "latest.json", "revisions/", "control/"]
        )
        faults = {"is_down": True, "mount_point": {}, "loses_replies": True, "failing": failing}
        name = self.chance.choice(list(faults))
        setattr(self.store, name, faults[name])
        return name, faults[name]

    def heal(self):
        self.store.heal()

    def kill(self):
        self.machine.stop()
        self.machine.start()

    def kill_while_writing(self):
        self.store.writes_until_kill = self.chance.randint(1, 5)

    def kill_worker(self):
        self.machine.kills_next_worker = True

    def back_up(self):
        self.backups.append(self.rig.folder / f"backup{len(self.backups)}.sqlite")
        self.machine.ledger.back_up(self.backups[-1])
        return self.backups[-1].name

    def can_lose_ledger(self):
        """What is only in the state folder gets a chance to reach the store first."""
        if self.is_precious:
            self.machine.wait(timedelta(minutes=1))
            self.machine.engine.poll()
            self.machine.settle()
            self.check_step()
        return not self.is_precious

    def restore(self):
        if not (self.backups and self.can_lose_ledger()):
            return None
        self.machine.stop()
        for file in self.rig.folder.glob("state/ledger.sqlite*"):
            file.unlink()
        backup = self.chance.choice(self.backups)
        shutil.copy(backup, self.rig.folder / "state/ledger.sqlite")
        # So that the ledger may have to work for a while without knowing that it is behind.
        self.store.is_down |= self.chance.random() < 0.3
        self.machine.start()
        return backup.name, self.store.is_down

    def lose_disk(self):
        if not self.can_lose_ledger():
            return None
        self.machine.stop()
        shutil.rmtree(self.rig.folder / "state")
        self.store.heal()
        rebuild(self.machine.config, lambda *steps: None)
        self.backups.clear()
        self.machine.start()
        return "done"

    # What must hold.

    def check_write(self, key, before, after):
        if key.startswith("scenes/stations/") and before:
            assert after, f"{key} was deleted"
            assert rows_of(before) <= rows_of(after), f"{key} has lost observations"
        slot = keys.slot_of(key) if key.startswith(("toy/", "stations/")) else None
        if slot and after:
            data, metadata = after
            first = self.contents.setdefault((key, metadata["revision"]), data)
            assert first == data, f"{key} has two contents as revision {metadata['revision']}"
            assert slot.pipeline not in self.paused, f"{key} was published during a pause"
        for name in ("toy", "stations", "stations/A"):
            if pointer := self.store.objects.get(f"{name}/latest.json"):
                document = json.loads(pointer[0])
                assert datetime.fromisoformat(document["slot"]) <= self.machine.now
                is_excused = self.store.has_failed_a_pointer
                assert document["key"] in self.store.objects or is_excused, (
                    f"{name}/latest.json names nothing"
                )

    def check_step(self):
        ledger, engine = self.machine.ledger, self.machine.engine
        for slot in self.withdrawn:
            key = keys.product_key(*slot)
            is_on_its_way_out = any(entry.kind is Kind.WITHDRAWAL for entry in outbox.for_key(ledger, key))
            assert key not in self.store.objects or is_on_its_way_out, f"{key} is readable, though withdrawn"
        stored = json.loads(self.store.objects["owner.json"][0])["sequence"]
        is_level = (facts.SEQUENCE.get(ledger) or 0) >= stored
        waits = inputs.to_ingest(ledger, self.machine.now + HOUR)
        if is_level and not (outbox.length(ledger) or waits or self.machine.tasks) and engine.idle:
            self.is_precious = self.store.has_failed_a_pointer = False
        if is_level:
            self.check_health()

    def check_health(self):
        verdicts = assess(read_status(self.machine.engine.instance)).pipelines
        now = self.machine.now
        if verdicts["toy"].severity in (Severity.GOOD, Severity.INFO):
            fresh = HOURLY.overlapping(now - 2 * HOUR, now + HOUR)
            assert any(self.product(TOY, hour) is not None for hour in fresh), "the toy is green without data"
        if verdicts["stations"].severity in (Severity.GOOD, Severity.INFO):
            assert max(self.published_air(), default=FIRST_ROW) >= now - 4 * HOUR, "A is green without data"

    def product(self, series, slot):
        content = self.store.objects.get(keys.product_key(*series.at(slot)))
        return content and pickle.loads(content[0])

    def published_air(self):
        months = (self.product(STATION, month) for month in MONTHLY.slots(FIRST_ROW, self.machine.now))
        found = {}
        for product in (product for product in months if product is not None):
            is_measured = np.isfinite(product.Ta_observed.values) & (product.Ta_flag.values & 4096 == 0)
            times = product.time.values[is_measured].astype("datetime64[s]").tolist()
            values = product.Ta_observed.values[is_measured].astype(float).round(2)
            found.update(zip((time.replace(tzinfo=UTC) for time in times), values.tolist(), strict=True))
        return found

    def calm_down(self):
        for _ in range(3):
            self.machine.wait(timedelta(minutes=11))
            self.machine.engine.poll()
            self.machine.settle()

    def end(self):
        """Once the faults stop, all comes to what a calm run gives. Only withdrawals need a request."""
        self.store.heal()
        self.machine.kills_next_worker = False
        self.calm_down()
        self.paused.clear()
        for series in (TOY, STATION):
            self.order(commands.Resume(pipeline=series.pipeline))
        if self.has_foreign_rows:
            self.order(commands.Forget(pipeline="stations", station="A", file="A_wrong.csv"))
        self.calm_down()
        self.check_step()
        self.withdrawn.clear()
        for series in sorted(self.ever_withdrawn):
            self.order(
                Reprocess(
                    pipeline=series.pipeline,
                    start=MONTHLY.floor(START) if series == STATION else START - 6 * HOUR,
                    end=START + 999 * HOUR,
                    from_scene=series == STATION,
                )
            )
        self.calm_down()

        air = self.published_air()
        assert not {
            hour: (air.get(hour), self.air.get(hour))
            for hour in {*air, *self.air}
            if air.get(hour) != self.air.get(hour)
        }
        published = {hour: self.product(TOY, hour) for hour in self.numbers}
        assert {
            hour: one if one is None else float(one.number) for hour, one in published.items()
        } == self.numbers
        for hour, product in published.items():
            expected = self.numbers[hour] - self.numbers.get(hour - HOUR, np.nan)
            np.testing.assert_equal(float(product.change), expected, f"the change at {hour}")
        for series in (TOY, STATION):
            stored = [key for key in self.store.list(f"{series.name}/") if key.endswith(".nc")]
            pointer = json.loads(self.store.get(keys.latest_key(series)) or "{}")
            assert pointer.get("sha256") == (self.store.head(stored[-1])["sha256"] if stored else None)
        assert (outbox.length(self.machine.ledger), requests.running(self.machine.ledger)) == (0, [])
        self.machine.stop()


@pytest.fixture
def play(tmp_path, monkeypatch):
    def play(seed):
        story = Story(tmp_path / str(seed), seed, monkeypatch)
        for _ in range(STEPS_PER_STORY):
            story.step()
        story.end()
        shutil.rmtree(story.rig.folder)

    monkeypatch.setitem(PIPELINES, "toy", toy.PIPELINE)
    yield play
    structlog.reset_defaults()


@pytest.mark.parametrize(
    "seed", [int(os.environ["OPSD_TEST_SEED"])] if "OPSD_TEST_SEED" in os.environ else range(STORIES)
)
def test_a_story(play, seed):
    play(seed)


def without_states(*states):
    slots_in = withdrawal._slots_in
    return lambda *where: [slot for slot in slots_in(*where) if slot.state not in states]


# Each puts back a fault that a release has had.
FAULTS = {
    "a restored ledger writes at once": (
        uploads,
        "catch_up",
        lambda instance, contents: facts.SEQUENCE.set(instance.ledger, contents.sequence),
    ),
    "an empty store is claimed": (
        uploads,
        "check_owner",
        lambda store, ledger, has_written: owner.read_owner(store),
    ),
    "a pause is only in the ledger": (
        commands,
        "set_control",
        lambda instance, name, control: facts.CONTROL.set(instance.ledger, control, name),
    ),
    "a withdrawal misses held and awaited slots": (
        withdrawal,
        "_slots_in",
        without_states("held", "waiting", "missing"),
    ),
    "a restore brings withdrawn products back": (catch_up, "_take_removal", lambda *found: None),
    "revision numbers are used again": (catch_up, "_take_product", lambda *found: None),
    "a restore erases rows": (catch_up, "_take_scene", lambda *found: False),
}


@pytest.mark.parametrize("fault", FAULTS if IS_LONG else list(FAULTS)[:1])
def test_the_stories_find_a_fault_that_is_put_back(play, monkeypatch, fault):
    monkeypatch.setattr(*FAULTS[fault])
    with pytest.raises((AssertionError, BrokenRule)) as found:
        for seed in range(100):
            play(seed)
    print(f"\n{fault}: story {seed}: {str(found.value).splitlines()[0][:100]}")
