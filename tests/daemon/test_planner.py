"""Properties of the planner, over any mix of files and times."""

from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from opsd.daemon.loop.planner import Run, decide
from opsd.daemon.loop.transitions import Change, Event
from opsd.ledger.inputs import Input, InputState
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import Slot, State
from opsd.pipelines.profiles.pipeline import input_sets
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.series import SlotId
from opsd.storage.sources import Entry
from tests.daemon.rig import NOON

SETTINGS = ProfileSettings()
KINDS = input_sets(SETTINGS)[0].kinds
SLOT = Slot(SlotId("profiles", "", NOON), State.WAITING)
DEADLINE = NOON + timedelta(minutes=40)
SCENE = SceneRecord(sha256="", recipe="", digest="", kinds="tqprof")
times = st.integers(0, 90).map(lambda minutes: NOON + timedelta(minutes=minutes))


def file(kind, state=InputState.NEW, retry=None):
    level = "le2" if kind in ("tqprof", "cld") else "le1b"
    name = f"gk2a_ami_{level}_{kind}_fd020ge_202501151200.nc"
    return Input(Entry(name, name, 1, 0, ""), 0, NOON, state, retry=retry)


files = st.lists(
    st.builds(file, st.sampled_from(["tqprof", *KINDS]), st.sampled_from(InputState), st.none() | times)
)


@settings(max_examples=300)
@given(files, st.none() | st.just(SCENE), times)
def test_a_slot_runs_waits_for_a_later_time_or_is_settled(inputs, scene, now):
    decision = decide(SETTINGS, SLOT, inputs, scene, now)
    assert type(decide(SETTINGS, SLOT, inputs[::-1], scene, now)) is type(decision)
    if isinstance(decision, Run):
        assert not [item for item in decision.inputs if item.state in (InputState.REFUSED, InputState.GONE)]
        assert scene or any("tqprof" in item.entry.name for item in decision.inputs)
        assert not scene or any(item.state is InputState.NEW for item in decision.inputs)
    else:
        assert decision.time is None or decision.time > now
        assert (decision.event is Event.SETTLED) == bool(scene)
        assert decision.event is not Event.WAITING or decision.time
        assert decision.event is not Event.MISSING or now >= DEADLINE


@given(st.sets(st.sampled_from(KINDS)) | st.just(set(KINDS)), times)
def test_before_the_deadline_all_inputs_are_needed_and_then_the_required_ones(kinds, now):
    decision = decide(SETTINGS, SLOT, [file(kind) for kind in kinds], None, now)
    is_ready = len(kinds) == 12 or (now >= DEADLINE and "tqprof" in kinds)
    assert isinstance(decision, Run if is_ready else Change)
