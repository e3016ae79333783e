"""Random kills over simulated days of late, repeated, corrected and damaged files."""

import gzip
import hashlib
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from importlib.resources import files

import psutil

from opsd.times import HOUR
from tests.daemon.rig import NOON, PROFILES, TROPOPAUSE, TW3
from tests.faults.rig import IS_LONG, ClockedRig, workers_of
from tests.pipelines.profiles.stand_in import activate_stand_in
from tests.servers import is_alive, new_bucket, wait_until

HOURS, KILLS = (168, 200) if IS_LONG else (8, 6)
SLOTS = [NOON + hour * HOUR for hour in range(HOURS)]
ROWS = gzip.decompress((files("opsd") / "simulate/data/US-Tw3_hourly.csv.gz").read_bytes()).splitlines(True)


def damage(rig, slot):
    for path in rig.deliver(slot):
        path.write_bytes(path.read_bytes()[:40_000])


def append_rows(rig, step):
    """The record crosses a month's end, and every piece ends in the middle of a row."""
    text = b"".join(ROWS[: 720 + 4 * step])[:-20]
    with (rig.inbox / "US-Tw3.csv").open("ab") as logger:
        logger.write(text[logger.tell() :])


def arrivals():
    """What happens to the inbox in each hour, and the hours that never get a sound granule."""
    chance, script, lost = random.Random(1), defaultdict(list), set()
    fates = ["late", "repeated", "corrected", "mended", "damaged", "absent", "prompt", "prompt"]
    for step, slot in enumerate(SLOTS):
        fate = fates[step] if step < len(fates) else chance.choice(fates)
        later = min(step + chance.randint(1, 5), HOURS - 1)
        deliver = partial(ClockedRig.deliver, hour=slot)
        first, second = {
            "prompt": (deliver, None),
            "late": (None, deliver),
            "repeated": (deliver, partial(deliver, rename=lambda name: f"resent_{name}")),
            "corrected": (deliver, partial(deliver, seed=1)),
            "mended": (partial(damage, slot=slot), deliver),
            "damaged": (partial(damage, slot=slot), None),
            "absent": (None, None),
        }[fate]
        lost |= {slot} if fate in ("damaged", "absent") else set()
        script[step] += filter(None, [first, partial(append_rows, step=step)])
        script[later] += filter(None, [second])
        if step % 6 == 0:
            script[step].append(partial(deliver, pipeline="profiles", only="tqprof"))
            script[later] += [partial(deliver, pipeline="profiles", only=part) for part in ("le1b", "cld")]
    return script, lost


class Killer:
    """Kills the daemon or a worker, mostly just as a result is being recorded or uploaded."""

    def __init__(self, rig, stack):
        self._rig, self._stack, self._chance = rig, stack, random.Random(2)
        self.daemon = stack.enter_context(rig.daemon())
        self.kills = Counter()

    def strike(self):
        rig, chance = self._rig, self._chance
        runs, patience = len(rig.logged("run_finished")), chance.choice([chance.uniform(0, 2), 60, 60, 60])
        rig.now += timedelta(seconds=1)
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline and len(rig.logged("run_finished")) == runs and not rig.is_idle():
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.06))
        workers = workers_of(self.daemon, learner=False)
        if chance.random() < 0.4 and workers:
            with suppress(psutil.NoSuchProcess):
                chance.choice(workers).kill()
            self.kills["worker"] += 1
            return
        children = psutil.Process(self.daemon.pid).children(recursive=True)
        self._stack.close()
        self.kills["daemon"] += 1
        self.kills["with uploads owed"] += bool(rig.unsent())
        wait_until(lambda: not any(map(is_alive, children)))
        assert_readers_see_whole_products(rig)
        self.daemon = self._stack.enter_context(rig.daemon())


def assert_readers_see_whole_products(rig):
    store = rig.store
    for pipeline in ("tropopause", "profiles", "stations"):
        newest = [key for key in store.list(f"{pipeline}/") if key.endswith(".nc")][-4:]
        pointer = json.loads(store.get(f"{pipeline}/latest.json") or "null")
        for key in newest + ([pointer["key"]] if pointer else []):
            assert hashlib.sha256(store.get(key)).hexdigest() == store.head(key)["sha256"]
        assert not pointer or int(store.head(pointer["key"])["revision"]) >= pointer["revision"]


def live_through(folder, endpoint, kills):
    rig = ClockedRig(folder)
    rig.configure(TROPOPAUSE + PROFILES + TW3, store=new_bucket(endpoint), catch_up_hours=48, workers=1)
    activate_stand_in(rig)
    script, _ = arrivals()
    with ExitStack() as stack:
        killer = Killer(rig, stack)
        for step, slot in enumerate(SLOTS):
            for arrive in script[step]:
                arrive(rig)
            rig.now = slot + timedelta(minutes=45)
            for _ in range(kills * (step + 1) // HOURS - kills * step // HOURS):
                killer.strike()
            # An hour that stayed unread beyond `catch_up_hours` would rightly need a request.
            if not kills or step % 24 == 23:
                rig.drain(killer.daemon)
        rig.drain(killer.daemon)
    return rig, killer.kills


def test_kills_change_no_value_and_lose_no_product(tmp_path, s3_endpoint):
    calm, _ = live_through(tmp_path / "calm", s3_endpoint, 0)
    stormy, kills = live_through(tmp_path / "stormy", s3_endpoint, KILLS)
    values, (_, lost) = stormy.values(), arrivals()
    print(f"\n{dict(kills)} over {HOURS} hours; {len(values)} products")
    assert kills["daemon"] + kills["worker"] == KILLS
    assert values == calm.values()
    counts = Counter(key.partition("/")[0] for key in values)
    assert counts == {"tropopause": HOURS - len(lost), "profiles": len(SLOTS[::6]), "stations": 2}
    for hour in SLOTS:
        slot = stormy.slot(hour)
        assert (slot.state, bool(slot.reason)) == (
            ("missing", True) if hour in lost else ("published", False)
        )
    assert stormy.latest()["key"] == calm.latest()["key"]
