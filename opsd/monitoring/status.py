"""What `status`, `slots`, `explain` and the status page report, as plain data. They only read."""

import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from statistics import geometric_mean
from typing import Any

from opsd import __version__
from opsd.daemon.instance import Instance, Series, name_of
from opsd.daemon.loop.planner import deadline_of, staleness
from opsd.daemon.training.supervisor import read_learning
from opsd.ledger import inputs, outbox, requests, slots
from opsd.ledger.lock import daemon_is_running
from opsd.ledger.requests import Request
from opsd.ledger.slots import WHERE_SLOT, Slot, SlotId, State
from opsd.pipelines import NAMES, Pipeline
from opsd.registry.bundle import Bundle
from opsd.storage.keys import product_key
from opsd.times import HOUR, floor_hour, floor_month, format_time, hours, months, next_month

View = dict[str, Any]
_PROBLEMS_SHOWN = 5
_REMEDIES = {
    "waiting": "Nothing yet: it runs when its files come, or at its deadline.",
    "publishing": "It is made, and waits for the store. If this lasts, see `opsd status`.",
    "published": "Nothing.",
    "stale": "To make it with today's model and settings: `opsd reprocess {range}`.",
    "no_model": "`opsd train {pipeline} --from T --to T --activate`; the slot is then filled from its scene.",
    "missing": "Put its files in a source. After `catch_up_hours`, also run `opsd reprocess {range}`.",
    "failed": "Mend the cause above, then `opsd reprocess {range}`.",
    "held": "`opsd resume {pipeline}`.",
    "withdrawn": "Mend the cause, then `opsd reprocess {range}`.",
    "out_of_season": "Nothing, unless the month belongs in `months`.",
    "expired": "Retention deleted it; `opsd reprocess {range} --only all` makes it again.",
}


def status(instance: Instance) -> View:
    ledger, now, configured = instance.ledger, instance.clock.now(), instance.config.series()
    backlog, state_dir = slots.backlog(ledger, now), instance.config.state_dir
    learning = read_learning(state_dir)
    pipelines = {
        name: _pipeline(instance, name, [series for series in configured if series[0] == name])
        | {"backlog": backlog.get(name, 0), "learning": [row for row in learning if row["pipeline"] == name]}
        for name in NAMES
        if any(series[0] == name for series in configured)
    }
    return {
        "version": __version__,
        "time": now,
        "daemon": {
            "running": daemon_is_running(state_dir),
            "last_poll": _moment(ledger.fact("polled")),
            "reload_error": ledger.fact("reload_error"),
            "free_bytes": shutil.disk_usage(state_dir).free if state_dir.exists() else None,
        },
        "store": {
            "url": instance.config.store_location.url,
            "unsent": outbox.length(ledger),
            "error": ledger.fact("store_error"),
        },
        "webhook": {"unsent": outbox.length(ledger, webhooks=True), "error": ledger.fact("webhook_error")},
        "pipelines": pipelines,
        "requests": [request_view(request) for request in requests.running(ledger)],
    }


def calendar(instance: Instance, series: Series, start: datetime, end: datetime) -> Iterator[View]:
    """Every slot of a range up to the present, whether or not the ledger has seen it."""
    spec, settings = Pipeline(series[0]).spec, instance.config.settings(*series)
    choose = partial(instance.registry.select, series[0])
    end = min(end, floor_hour(instance.clock.now()) + HOUR)
    for month in months(start, end):
        span = (month, next_month(month)) if series[1] else (max(month, start), min(next_month(month), end))
        known = slots.between(instance.ledger, series, *span)
        for time in [month] if series[1] else hours(*span):
            slot = known.get(time) or _unseen(SlotId(*series, time), settings)
            yield _slot_view(slot, staleness(spec, settings, slot, None, choose))


def default_start(instance: Instance, series: Series, end: datetime) -> datetime:
    """Two days back for hours; for a station, its first month."""
    first = instance.ledger.value(
        "SELECT slot FROM slots WHERE pipeline = ? AND station = ? LIMIT 1", *series
    )
    return first if series[1] and first else end - 48 * HOUR


def shade_of(slot: View) -> str:
    """The state in a calendar, which tells the kinds of published slot apart."""
    if slot["state"] != State.PUBLISHED:
        return slot["state"]
    return "degraded" if slot["degraded"] else "stale" if slot["stale"] else "published"


def explain(instance: Instance, series: Series, time: datetime) -> View:
    pipeline, station = series
    slot = SlotId(*series, floor_month(time) if station else floor_hour(time))
    end = next_month(slot.slot) if station else slot.slot + HOUR
    view = next(calendar(instance, series, slot.slot, end), None) or _slot_view(
        Slot(slot, State.WAITING, "it lies in the future"), None
    )
    files = inputs.of_slot(instance.ledger, inputs.station_files(station) if station else slot)
    runs = f"""SELECT finished, seconds, result, note, request FROM runs
               WHERE {WHERE_SLOT} ORDER BY id DESC LIMIT 20"""
    subject = f"{pipeline} --station {station}" if station else pipeline
    span = f"{subject} --from {format_time(slot.slot)} --to {format_time(end)}"
    return view | {
        "deadline": None if station else deadline_of(slot.slot, instance.config.settings(*series)),
        "has_scene": slots.scene(instance.ledger, slot) is not None,
        "inputs": [
            {"file": f.entry.url, "seen": f.seen, "state": f.state, "note": f.note} for f in files[-50:]
        ],
        "runs": instance.ledger.rows(runs, *slot)[::-1],
        "remedy": _REMEDIES[
            "stale" if view["stale"] and view["state"] == "published" else view["state"]
        ].format(pipeline=pipeline, range=span),
    }


def request_view(request: Request) -> View:
    command = request.command
    return {
        "id": request.id,
        "from": command.start,
        "to": command.end,
        **command.model_dump(exclude={"action", "start", "end"}),
        **{
            name: getattr(request, name)
            for name in ("state", "note", "who", "created", "done", "total", "results")
        },
    }


def _pipeline(instance: Instance, name: str, all_series: list[Series]) -> View:
    ledger, settings = instance.ledger, instance.config.series()
    products = {series[1]: slots.newest_product(ledger, series) for series in all_series}
    newest = max(
        filter(None, products.values()), key=lambda slot: (slot.id.slot, slot.published), default=None
    )
    observed, errors, arrivals = (ledger.facts(kind) for kind in ("observed", "source_error", "input"))
    troubled = """SELECT station, slot, state, reason FROM slots INDEXED BY slots_by_state
                  WHERE pipeline = ? AND state = ? ORDER BY slot DESC LIMIT ?"""
    noted = """SELECT url AS file, seen, state, note FROM inputs INDEXED BY inputs_noted
               WHERE pipeline = ? AND (station != '') = ? AND seen >= ? AND note != '' AND state != 'passed'
               ORDER BY seen DESC LIMIT ?"""
    return {
        "paused": ledger.fact(f"paused/{name}"),
        "newest": newest and _slot_view(newest, None),
        "slots": slots.tallies(ledger, name),
        "models": [
            {
                "id": bundle.id,
                "valid_for": bundle.manifest.validity.describe(),
                "skill": _skill(bundle),
                "overridden": instance.registry.overridden(bundle.id),
            }
            for bundle in instance.registry.active(name)
        ],
        "sources": [
            {
                "station": series[1],
                "position": position,
                "url": location.label,
                "error": errors.get(f"{name_of(series)}/{position}"),
                "last_input": _moment(arrivals.get(f"{name_of(series)}/{position}")),
            }
            for series in all_series
            for position, location in enumerate(settings[series].sources)
        ],
        "stations": {
            station: {
                "last_observation": _moment(observed.get(station)),
                "newest": slot and _slot_view(slot, None),
            }
            for station, slot in products.items()
            if station
        },
        "problems": [
            *ledger.rows(troubled, name, State.FAILED, _PROBLEMS_SHOWN),
            *ledger.rows(troubled, name, State.NO_MODEL, 1),
        ],
        "files": ledger.rows(noted, name, name == "stations", instance.open_hours()[-1], _PROBLEMS_SHOWN),
    }


def _slot_view(slot: Slot, stale: str | None) -> View:
    product = slot.product
    facts = ("revision", "model", "degraded", "coverage", "filled", "drift")
    return {
        **slot.id._asdict(),
        "state": str(slot.state),
        "reason": slot.reason,
        "stale": stale,
        "key": product and product_key(*slot.id),
        "published": product and slot.published,
        **{name: getattr(product, name, None) for name in facts},
    }


def _skill(bundle: Bundle) -> str:
    ratios = [
        s["rmse"] / s["baseline_rmse"]
        for s in bundle.manifest.scores.values()
        if s.get("rmse") and s.get("baseline_rmse")
    ]
    origin = "simulated held-out" if bundle.manifest.validity.simulated else "held-out"
    return f"RMSE on {origin} data is {geometric_mean(ratios):.2f} of the baseline's." if ratios else ""


def _unseen(slot: SlotId, settings: Any) -> Slot:
    if not slot.station and slot.slot.month not in settings.months:
        return Slot(slot, State.OUT_OF_SEASON)
    return slots.unseen(slot)


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
