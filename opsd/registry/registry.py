"""A site's bundles, and which of them serve. No array library may be imported from here.

Anyone in the daemon's group may add a bundle or a verdict. Only the holder of the ledger's lock may call
`adopt_bundled`, `activate`, `rollback` and `pull`, which write `active.json`.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from opsd.errors import OpsdError
from opsd.registry.bundle import (
    BUNDLED,
    FILE_NAME,
    MANIFEST,
    BadBundleError,
    Bundle,
    Traits,
    choose_model,
    is_same_surface,
    open_bundle,
    surface_in_use,
)
from opsd.registry.records import Record, parse_record, read_record, shared_folder, write_record, write_shared
from opsd.registry.site_scores import SiteScores
from opsd.registry.verdict import Verdict
from opsd.settings.base import Section
from opsd.storage.store import Store

ACTIVE, GATE, REPORTS, SCORES = "active.json", "gate", "reports", "scores"
# The store holds a copy of the folder under this prefix.
PREFIX = "models/"


class GateError(OpsdError):
    """The bundle has not earned its activation."""


class Event(Section):
    time: datetime
    action: Literal["adopt", "activate", "rollback"]
    model: str
    by: str
    # What the gate held against a model that was activated all the same.
    overrode: str | None = None


class Activations(Record):
    # Oldest first. A later model hides an earlier one only where it is valid.
    active: tuple[str, ...] = ()
    history: tuple[Event, ...] = ()


class Registry:
    def __init__(self, folder: Path, now: Callable[[], datetime] = lambda: datetime.now(UTC)) -> None:
        self.folder = folder
        self._now = now
        self._pushed: dict[str, int] = {}
        self.reload()

    def reload(self) -> None:
        """See activations that another process has made."""
        self._hold(read_record(Activations, self.folder / ACTIVE) or Activations())

    def select(self, pipeline: str, traits: Traits) -> Bundle | None:
        """The most recently activated bundle that is valid for a scene."""
        return choose_model(self.active(pipeline), traits)

    def active(self, pipeline: str) -> list[Bundle]:
        """Most recently activated first."""
        return [bundle for bundle in self._active if bundle.manifest.pipeline == pipeline]

    def active_once_started(self, pipeline: str, adopts_bundled: bool) -> list[Bundle]:
        """With the bundled model that the daemon will adopt when it next starts."""
        to_adopt = filter(self._is_to_adopt, _bundled_for(pipeline)) if adopts_bundled else ()
        return [*self.active(pipeline), *to_adopt]

    def bundles(self) -> list[Bundle]:
        """Oldest first. A folder whose manifest is damaged is no bundle."""
        folders = sorted(self.folder.glob("[a-z]*-*"), key=lambda folder: folder.stat().st_mtime)
        return [bundle for folder in folders if (bundle := self._open(folder.name))]

    def get(self, name: str) -> Bundle:
        """Find a bundle by its id, or by the start of its id or digest."""
        found = [b for b in self.bundles() if name and (b.id.startswith(name) or b.digest.startswith(name))]
        if len(found) > 1:
            raise OpsdError(f"{name!r} could be any of {', '.join(b.id for b in found)}; give more of the id")
        if not found:
            raise OpsdError(f"there is no model {name!r}; `opsd models list` names them")
        return found[0]

    def history(self) -> tuple[Event, ...]:
        return self._state.history

    def overridden(self, model: str) -> bool:
        """Whether the model was last activated against the gate's verdict."""
        events = [e for e in self._state.history if e.model == model and e.action != "rollback"]
        return bool(events and events[-1].overrode)

    def verdict(self, model: str) -> Verdict | None:
        return read_record(Verdict, self.verdict_path(model))

    def verdict_path(self, model: str) -> Path:
        return self.folder / GATE / f"{model}.json"

    def scored(self, bundle: Bundle) -> Bundle:
        """With the site's scores of it as they stand now. Damaged ones count as none, and are made again."""
        try:
            return replace(bundle, scores=read_record(SiteScores, self.scores_path(bundle.id)))
        except OpsdError:
            return bundle

    def scores_path(self, model: str) -> Path:
        return self.folder / SCORES / f"{model}.json"

    def report_path(self, model: str) -> Path:
        return self.folder / REPORTS / f"{model}.html"

    def rivals(self, bundle: Bundle) -> list[Bundle]:
        """The active models of its own surface that activating `bundle` would take work from."""
        return [
            b for b in self._displaced(bundle) if is_same_surface(b.manifest.surface, bundle.manifest.surface)
        ]

    def changes_surface(self, bundle: Bundle) -> bool:
        """Whether it estimates another surface than the one that its series is published on."""
        manifest = bundle.manifest
        in_use = surface_in_use(self.active(manifest.pipeline), manifest.validity.simulated)
        return not is_same_surface(manifest.surface, in_use)

    def serves_in_full(self, bundle: Bundle) -> bool:
        return bundle.id in self._state.active and not self._displaced(bundle)

    def state_of(self, bundle: Bundle) -> str:
        """active, standby (hidden by later models until a rollback), waiting or inactive."""
        if bundle.id in self._state.active:
            stack = self.active(bundle.manifest.pipeline)
            is_barred = bundle.manifest.stand_in and self.changes_surface(bundle)
            return "active" if bundle in _first_valid(bundle, stack) and not is_barred else "standby"
        return "waiting" if bundle in self.candidates().values() else "inactive"

    def is_judged(self, bundle: Bundle) -> bool:
        """Whether the gate has set the bundle beside the models that are active now."""
        verdict = self.verdict(bundle.id)
        return verdict is not None and {c.rival for c in verdict.models} == {
            b.id for b in self.rivals(bundle)
        }

    def objection(self, bundle: Bundle) -> str | None:
        """Why the bundle cannot be activated now without an override."""
        verdict = self.verdict(bundle.id)
        if verdict is None or not self.is_judged(bundle):
            return "it has not been judged against the baseline and the models that are active now"
        return "; ".join(verdict.objections) or None

    def candidates(self) -> dict[tuple[str, str], Bundle]:
        """By pipeline and station, the newest bundle that has passed the gate and was never activated."""
        used = {event.model for event in self._state.history}
        return {
            (bundle.manifest.pipeline, bundle.manifest.validity.station or ""): bundle
            for bundle in self.bundles()
            if bundle.id not in used
            and (verdict := self.verdict(bundle.id))
            and not (verdict.dismissed or self.objection(bundle))
        }

    def waiting(self, pipeline: str, station: str = "") -> Bundle | None:
        return self.candidates().get((pipeline, station))

    def dismiss(self, bundle: Bundle) -> None:
        """Stop a candidate from waiting. It can still be activated."""
        if verdict := self.verdict(bundle.id):
            write_record(verdict.model_copy(update={"dismissed": True}), self.verdict_path(bundle.id))

    def add(self, folder: Path) -> Bundle:
        """Copy a bundle in. Adding it again changes nothing, unless it mends a damaged copy."""
        source = open_bundle(folder)
        source.verify()
        target = shared_folder(self.folder) / source.id
        if not self._is_whole(source.id):
            with TemporaryDirectory(dir=self.folder, prefix=".adding-") as scratch:
                copy = shared_folder(Path(scratch, source.id))
                for name in (*source.manifest.files, MANIFEST):
                    shutil.copyfile(folder / name, copy / name)
                    with (copy / name).open("rb") as stream:
                        os.fchmod(stream.fileno(), 0o444)
                        os.fsync(stream.fileno())
                with suppress(FileNotFoundError):
                    target.rename(Path(scratch, "damaged"))
                copy.rename(target)
        return open_bundle(target)

    def adopt_bundled(self) -> None:
        """Add the models that opsd ships, and put those that are due beneath the site's own."""
        for shipped in bundled():
            bundle = self._open(shipped.id) or self.add(shipped.path)
            if self._is_to_adopt(bundle):
                self._record("adopt", bundle.id, "opsd")

    def activate(self, model: str, by: str, override: bool = False) -> Bundle:
        """Let a bundle serve. On any refusal the active models stay as they are."""
        self.reload()
        bundle = self.get(model)
        bundle.verify()
        if self.serves_in_full(bundle):
            return bundle
        objection = self.objection(bundle)
        if objection and not override:
            raise GateError(
                f"the gate refuses {bundle.id}: {objection}. Train on more data, "
                f"or take the risk with `opsd models activate {bundle.id} --override`"
            )
        self._record("activate", bundle.id, by, objection)
        return bundle

    def rollback(self, pipeline: str, station: str | None, by: str) -> Bundle:
        """Undo the latest activation, of one station's own model if named. Gives the model that stops."""
        self.reload()
        stack = [b for b in self.active(pipeline) if station in (None, b.manifest.validity.station)]
        if not stack:
            raise OpsdError(f"{station or pipeline} has no active model of its own to roll back")
        for successor in _first_valid(stack[0], [b for b in self.active(pipeline) if b is not stack[0]]):
            successor.verify()
        self._record("rollback", stack[0].id, by)
        return stack[0]

    def push(self, store: Store) -> None:
        """Copy what is new to the store. `active.json` goes after all that it names."""
        for bundle in self.bundles():
            if bundle.id not in self._pushed and self._is_whole(bundle.id):
                for name in (*bundle.manifest.files, MANIFEST):
                    self._push_file(store, bundle.path / name)
                self._pushed[bundle.id] = 0
        for pattern in (f"{GATE}/[a-z]*", f"{REPORTS}/[a-z]*", f"{SCORES}/[a-z]*", ACTIVE):
            for file in self.folder.glob(pattern):
                if self._pushed.get(str(file)) != (changed := file.stat().st_ctime_ns):
                    self._push_file(store, file)
                    self._pushed[str(file)] = changed

    def pull(self, store: Store) -> None:
        """Restore what is missing or damaged, and the activations if the store knows all of ours."""
        self.restore_bundles(store)
        if state := store.get(PREFIX + ACTIVE):
            with suppress(ValueError):
                stored = parse_record(Activations, state).history
                if all(event.action == "adopt" or event in stored for event in self.history()):
                    write_shared(self.folder / ACTIVE, state)
        self.reload()

    def restore_bundles(self, store: Store) -> None:
        names: dict[str, list[str]] = {}
        for key in store.list(PREFIX):
            folder, _, name = key.removeprefix(PREFIX).partition("/")
            if FILE_NAME.fullmatch(folder) and FILE_NAME.fullmatch(name):
                names.setdefault(folder, []).append(name)
        for folder, files in names.items():
            if folder in (GATE, REPORTS, SCORES):
                missing = [name for name in files if not (self.folder / folder / name).exists()]
                _download(store, folder, missing, shared_folder(self.folder) / folder)
            elif MANIFEST in files and not self._is_whole(folder):
                with TemporaryDirectory() as scratch:
                    _download(store, folder, files, Path(scratch))
                    self.add(Path(scratch))

    def _is_to_adopt(self, shipped: Bundle) -> bool:
        """A site adopts one model for real input in each pipeline, and none after it has rolled one back."""
        events = [e for e in self._state.history if e.model.startswith(f"{shipped.manifest.pipeline}-")]
        if any(event.model == shipped.id for event in events):
            return False
        adopted = (self._open(event.model) for event in events if event.action == "adopt")
        return all(bundle and bundle.manifest.validity.simulated for bundle in adopted)

    def _displaced(self, bundle: Bundle) -> list[Bundle]:
        return [b for b in _first_valid(bundle, self.active(bundle.manifest.pipeline)) if b.id != bundle.id]

    def _push_file(self, store: Store, file: Path) -> None:
        key, data = PREFIX + file.relative_to(self.folder).as_posix(), file.read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        if (store.head(key) or {}).get("sha256") != digest:
            store.put(key, data, {"sha256": digest})

    def _record(
        self,
        action: Literal["adopt", "activate", "rollback"],
        model: str,
        by: str,
        overrode: str | None = None,
    ) -> None:
        active = list(self._state.active)
        if action == "rollback":
            del active[len(active) - 1 - active[::-1].index(model)]
        elif action == "adopt":
            active.insert(0, model)
        else:
            active.append(model)
        event = Event(time=self._now(), action=action, model=model, by=by, overrode=overrode)
        state = Activations(active=tuple(active), history=(*self._state.history, event))
        write_record(state, self.folder / ACTIVE)
        self._hold(state)

    def _hold(self, state: Activations) -> None:
        self._state = state
        self._active = [b for model in dict.fromkeys(reversed(state.active)) if (b := self._open(model))]

    def _open(self, model: str) -> Bundle | None:
        try:
            bundle = open_bundle(self.folder / model)
        except BadBundleError:
            return None
        return bundle if bundle.id == model else None

    def _is_whole(self, model: str) -> bool:
        try:
            if bundle := self._open(model):
                bundle.verify()
        except BadBundleError:
            return False
        return bundle is not None


def bundled() -> list[Bundle]:
    """The models that opsd ships."""
    return [open_bundle(manifest.parent) for manifest in sorted(BUNDLED.glob(f"*/{MANIFEST}"))]


def select_bundled(pipeline: str, traits: Traits) -> Bundle | None:
    """The shipped model for a scene, where there is no state folder."""
    return choose_model(_bundled_for(pipeline), traits)


def _bundled_for(pipeline: str) -> list[Bundle]:
    return [bundle for bundle in bundled() if bundle.manifest.pipeline == pipeline]


def _download(store: Store, folder: str, names: list[str], out: Path) -> None:
    for name in names:
        if (data := store.get(f"{PREFIX}{folder}/{name}")) is not None:
            write_shared(out / name, data)


def _first_valid(bundle: Bundle, stack: list[Bundle]) -> list[Bundle]:
    """The models of a stack that come first for any scene that `bundle` is valid for."""
    ours = bundle.manifest.validity.conditions
    months, found = set(bundle.manifest.validity.months), []
    for other in stack:
        theirs = other.manifest.validity
        meets = all(ours.get(name, value) == value for name, value in theirs.conditions.items())
        if meets and months & other.manifest.months_reached:
            found.append(other)
            if theirs.conditions.keys() <= ours.keys():
                months -= set(theirs.months)
    return found
