"""Sites of any size, and the timing of whole commands on them."""

import hashlib
import json
import tempfile
import time
from pathlib import Path

from benchmarks.harness import Result
from opsd.config import load_config
from opsd.daemon.publish.owner import Owner, claim
from opsd.formats.netcdf import to_bytes, values_digest
from opsd.ledger.scenes import SceneRecord
from opsd.pipelines import find_pipeline
from opsd.processing import make
from opsd.processing.fingerprints import scene_recipe
from opsd.processing.keys import scene_key
from opsd.simulate.scenes import samples


def archive_scenes(rig, pipeline, slots):
    """Fill the store without granules, and make the ledger from it."""
    settings, declared, store = load_config(rig.path).settings(pipeline), find_pipeline(pipeline), rig.store
    kinds = declared.intake.input_sets(settings)[0].kinds
    for sample in samples(pipeline, slots, settings=settings):
        used = {"name": "simulated", "digest": "", "coverage": 1, "rank": 0, "source": 0, "modified": 0}
        scene = sample.scene().assign_attrs(inputs=json.dumps([used | {"kind": kind} for kind in kinds]))
        data = to_bytes(scene)
        record = SceneRecord(
            sha256=hashlib.sha256(data).hexdigest(),
            digest=values_digest(scene),
            recipe=scene_recipe(declared, settings),
            traits=make.traits_of(scene).model_dump_json(),
            kinds=",".join(sorted(kinds)),
        )
        store.put(scene_key(pipeline, "", sample.slot), data, record.metadata())
    claim(store, Owner("earlier", 0))
    return Stopwatch(rig).time("ledger", "rebuild", "--take-over")[0]


class Stopwatch:
    """Runs commands on a site, and keeps their times by name. A status of None allows the gate's refusal."""

    def __init__(self, rig):
        self.rig, self.seconds = rig, {}

    def __call__(self, name, *words, status=0):
        self.seconds[name], answer = self.time(*words, status=status)
        return answer

    def time(self, *words, status=0):
        start = time.perf_counter()
        answer = self.rig.opsd(*words, status=status)
        assert "opsd: " not in answer.err or "the gate refuses" in answer.err, answer.err
        return time.perf_counter() - start, answer


def at_two_sizes(measure):
    """`measure(folder, scale)` gives seconds by name. Ten times the input may take twelve times as long."""
    with tempfile.TemporaryDirectory() as folder:
        usual, large = (measure(Path(folder, str(scale)), scale) for scale in (1, 10))
    return [
        Result(f"{name}, times ten", large[name], "s", "the usual size", seconds, 1 / 12)
        if name in large
        else Result(name, seconds)
        for name, seconds in usual.items()
    ]
