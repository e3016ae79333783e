"""Every pair of state and event, against the table in the manual."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from opsd.daemon.loop.transitions import Change, Event, advance
from opsd.ledger.slots import AT_ONCE, ProductRecord, Slot, State
from opsd.series import SlotId
from opsd.times import HOUR
from tests.daemon.rig import NOON

MANUAL = (Path(__file__).parents[2] / "docs/architecture.md").read_text()
FIRST, SECOND = (ProductRecord(sha256="", recipe="", revision=n, fingerprint="") for n in (1, 2))
# By event, the state that it leads to; None where it leaves the state alone.
DOCUMENTED = {
    Event(event): State(state.strip("`")) if state.startswith("`") else None
    for events, state in re.findall(r"^\| (`[a-z_`, ]+`) \| (`\w+`|The same) \|", MANUAL, re.MULTILINE)
    for event in re.findall(r"\w+", events)
}
each_event = pytest.mark.parametrize("event", Event)


def slot_in(state, **more):
    return Slot(SlotId("tropopause", "", NOON), state, "before", due=NOON, withdrawn_after=5, **more)


def change(event, request=None):
    return Change(event, "after", NOON + HOUR, SECOND, request)


@each_event
@pytest.mark.parametrize("state", [state for state in State if state is not State.WITHDRAWN])
def test_an_event_leads_where_the_manual_says(state, event):
    after = advance(slot_in(state), change(event))
    assert after.state is (DOCUMENTED[event] or state)
    assert after.state is state or after.reason == "after"


@each_event
@pytest.mark.parametrize("request_id", [None, 5, 6])
def test_only_a_later_request_that_comes_to_something_lifts_a_withdrawal(event, request_id):
    after = advance(slot_in(State.WITHDRAWN, issued=1), change(event, request_id))
    if request_id == 6 and event in (Event.MADE, Event.HELD, Event.EMPTY):
        assert after.state is DOCUMENTED[event]
    elif event is Event.WITHDRAWN:
        assert (after.state, after.withdrawn_after) == ("withdrawn", request_id or 0)
    else:
        assert (after.state, after.reason, after.product, after.issued) == ("withdrawn", "before", None, 1)


@each_event
@pytest.mark.parametrize("state", [State.PUBLISHED, State.PUBLISHING, State.HELD, State.FAILED])
def test_revisions_only_rise_and_the_product_is_the_one_in_the_store(state, event):
    after = advance(slot_in(state, issued=1, product=FIRST), change(event))
    taken_away = dict.fromkeys([Event.WITHDRAWN, Event.EXPIRED, Event.EMPTY])
    assert after.product == (taken_away | {Event.DELIVERED: SECOND}).get(event, FIRST)
    assert after.issued == (2 if event is Event.MADE else 1)
    if event in (Event.ARCHIVED, Event.OUT_OF_SEASON):
        assert after.state is state


@pytest.mark.parametrize(
    ("event", "due", "rerun", "attempts"),
    [
        (Event.WOKEN, AT_ONCE, True, 0),
        (Event.WAITING, NOON + HOUR, True, 1),
        (Event.POSTPONED, NOON + HOUR, True, 1),
        (Event.CRASHED, AT_ONCE, True, 2),
        (Event.DELIVERED, NOON, True, 1),
        (Event.MADE, None, False, 0),
        (Event.FAILED, None, False, 0),
    ],
)
def test_when_the_slot_is_looked_at_again(event, due, rerun, attempts):
    before = slot_in(State.WAITING, rerun=True, attempts=1)
    after = advance(before, change(event))
    assert (after.due, after.rerun, after.attempts) == (due, rerun, attempts)


@pytest.mark.parametrize("event", [Event.MADE, Event.FAILED, Event.CRASHED, Event.RAW_GONE, Event.CANCELLED])
def test_a_requests_run_leaves_live_work_due(event):
    assert advance(slot_in(State.PUBLISHED), change(event, request=9)).due == NOON


def test_a_run_that_did_not_compare_the_product_does_not_mend_a_failure():
    failed = slot_in(State.FAILED, issued=1, product=FIRST)
    assert advance(failed, replace(change(Event.UNCHANGED), product=None)).state is State.FAILED
