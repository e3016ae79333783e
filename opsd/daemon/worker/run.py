"""What a worker does with a job. It writes nothing: scenes and products go back as bytes."""

import hashlib
import json
import time
import traceback
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any, cast

import xarray as xr

from opsd.contract.intake import Offer
from opsd.contract.spec import HourlySpec
from opsd.daemon.worker.messages import Job, Outcome, Result, Task, Verdict
from opsd.errors import BadInputError, NotReadyError, OpsdError, Refusal, StoreError
from opsd.formats.netcdf import from_bytes, to_bytes, values_digest
from opsd.ledger.inputs import Input, InputState
from opsd.ledger.slots import ProductRecord, SceneRecord
from opsd.pipelines import Pipeline
from opsd.processing import steps
from opsd.processing.archive import Archive, StationScenes, month_of
from opsd.processing.fingerprints import fingerprint, no_model_advice, product_recipe, scene_recipe
from opsd.registry.bundle import choose_model
from opsd.storage import keys
from opsd.storage.sources import local_copy
from opsd.times import format_time


class LostSceneError(OpsdError):
    """The ledger names a scene that the store no longer has whole."""


def run_job(job: Job, reading: Callable[[str | None], None] = lambda url: None) -> Outcome:
    """`reading` is told which file is open, so that a crash can be laid at its door."""
    work = _Work(job, reading)
    tasks = {
        Task.HOUR: work.hour,
        Task.INGEST: work.ingest,
        Task.MONTH: work.month,
        Task.PICTURE: work.picture,
    }
    outcome = work.outcome
    try:
        outcome.result = tasks[job.task]()
    except (StoreError, OSError) as error:
        return Outcome(Result.POSTPONED, str(error))
    except OpsdError as error:
        outcome.result, outcome.note = Result.FAILED, str(error)
    except Exception as error:
        outcome.result, outcome.note = Result.CRASHED, f"{type(error).__name__}: {error}"
        outcome.traceback = traceback.format_exc()
    if outcome.result in (Result.FAILED, Result.CRASHED) and not outcome.scenes:
        work.forget_sound_files()
    return outcome


class _Work:
    def __init__(self, job: Job, reading: Callable[[str | None], None]) -> None:
        self.job, self.outcome, self._reading = job, Outcome(), reading
        self.pipeline = Pipeline(job.slot.pipeline)
        self.recipe = scene_recipe(self.pipeline.spec, job.settings)

    def hour(self) -> Result:
        job, spec = self.job, cast(HourlySpec, self.pipeline.spec)
        record = job.scenes.get(job.slot.slot)
        scene = self._archived() if record else None
        is_stale = record is not None and record.recipe != self.recipe
        has_news = any(item.state is InputState.NEW for item in job.inputs)
        afresh = job.from_raw or (is_stale and has_news)
        held = steps.inputs_of(scene)
        parts = self._read_parts(spec, {} if afresh else held, afresh or record is None)
        if afresh and job.request is None and not _improves(parts, held):
            self._pass_over(
                parts, "the scene is stale and this would not improve it; `opsd reprocess` rebuilds it"
            )
            parts = {}
        previous = None if is_stale and afresh and (parts or job.from_raw) else scene
        kinds = {*parts, *steps.inputs_of(previous)}
        if not kinds >= set(spec.kinds if job.needs_all else spec.required) or (job.from_raw and not parts):
            self.forget_sound_files()
            self.outcome.note = next((v.note for v in self.outcome.verdicts.values()), "")
            return Result.RAW_GONE if job.from_raw and record else Result.INCOMPLETE
        if parts:
            with self._stage("prepare"):
                scene = steps.make_scene(self.pipeline, parts, previous, job.slot.slot, job.settings)
                traits = steps.traits_of(scene).model_dump_json()
                record = self._stage_scene(job.slot.slot, scene, traits=traits, kinds=",".join(sorted(kinds)))
        if scene is None or record is None or not (parts or job.rerun):
            return Result.UNCHANGED
        return (
            self._publish(scene, record, _shortfall(spec, scene, job.settings))
            if job.publish
            else Result.ARCHIVED
        )

    def ingest(self) -> Result:
        changed: dict[str, xr.Dataset] = {}
        scenes = ChainMap(changed, cast(Any, self._station_scenes()))
        verdicts, outcome = {}, self.outcome
        for item in self.job.inputs:
            cursor = json.loads(item.cursor) if item.cursor and item.recipe == self.recipe else {}
            with self._opened(item) as path:
                if path:
                    found = self.pipeline.station_prepare.ingest(
                        path, item.entry.url, cursor, scenes, self.job.settings
                    )
                    for scene in found.scenes.values():
                        steps.refuse_simulated(scene, self.job.simulated)
                    changed |= found.scenes
                    outcome.months |= found.months
                    outcome.observed = max(
                        filter(None, [outcome.observed, found.newest_observation]), default=None
                    )
                    verdicts[item.entry.url] = Verdict(
                        InputState.USED, "; ".join(found.notes), cursor=found.cursor
                    )
        with self._stage("write"):
            staged = {month_of(label): self._encode_scene(scene) for label, scene in changed.items()}
        # All or nothing: a cursor must never move past rows that were not kept.
        outcome.scenes, outcome.verdicts = staged, outcome.verdicts | verdicts
        return Result.ARCHIVED if changed else Result.UNCHANGED

    def month(self) -> Result:
        month = self.job.slot.slot
        with self._stage("prepare"):
            scene = self.pipeline.station_prepare.month_scene(
                month, self._station_scenes(), self.job.settings
            )
        if scene is None:
            return Result.EMPTY
        return (
            self._publish(scene.assign_attrs(slot=format_time(month)), None)
            if self.job.publish
            else Result.ARCHIVED
        )

    def picture(self) -> Result:
        self.outcome.picture = steps.draw(Archive(self.job.store).product(*self.job.slot))
        return Result.UNCHANGED

    def forget_sound_files(self) -> None:
        """A file that reached no scene stays new, to be read again."""
        verdicts = self.outcome.verdicts.items()
        self.outcome.verdicts = {
            url: v for url, v in verdicts if v.fate not in (InputState.USED, InputState.PASSED)
        }

    def _read_parts(self, spec: HourlySpec, kept: dict[str, Any], afresh: bool) -> dict[str, steps.Part]:
        items = {
            Offer(item.entry, granule, item.source): item
            for item in self.job.inputs
            if (afresh or item.state is InputState.NEW)
            and (granule := spec.identify(item.entry.name, self.job.settings))
        }

        def read(offer: Offer) -> steps.Part | None:
            with self._opened(items[offer]) as path:
                if path:
                    part = steps.read_part(self.pipeline, path, offer, self.job.settings, self.job.simulated)
                    self.outcome.verdicts[offer.entry.url] = Verdict(InputState.USED)
                    return part
            return None

        def passed(offer: Offer, why: str) -> None:
            self.outcome.verdicts[offer.entry.url] = Verdict(InputState.PASSED, why)

        return steps.choose_parts(items, kept, read, passed)

    def _pass_over(self, parts: dict[str, steps.Part], why: str) -> None:
        for item in self.job.inputs:
            verdict = self.outcome.verdicts.get(item.entry.url)
            if item.state is InputState.NEW and verdict and verdict.fate is InputState.USED:
                self.outcome.verdicts[item.entry.url] = Verdict(InputState.PASSED, why)

    def _publish(self, scene: xr.Dataset, record: SceneRecord | None, shortfall: str = "") -> Result:
        job, spec = self.job, self.pipeline.spec
        traits = steps.traits_of(scene)
        bundle = choose_model(job.models, traits)
        if bundle is None:
            self.outcome.note = no_model_advice(spec.name, traits)
            if spec.needs_model:
                return Result.NO_MODEL
        model = bundle.id if bundle else ""
        recipe = product_recipe(spec, job.settings, record.recipe if record else self.recipe)
        mark = record and fingerprint(record.digest, record.traits, model, recipe)
        if mark and mark == job.current:
            return Result.UNCHANGED
        with self._stage("infer"):
            product = steps.make_product(
                self.pipeline, scene, bundle, job.settings, job.revision, model in job.overridden
            )
        # New rows reach into the margins of months whose own values they leave as they were.
        mark = mark or values_digest(product)
        if mark == job.current:
            return Result.UNCHANGED
        with self._stage("write"):
            data = to_bytes(product)
        described = ProductRecord(
            sha256=hashlib.sha256(data).hexdigest(),
            recipe=recipe,
            traits=traits.model_dump_json(),
            revision=job.revision,
            fingerprint=mark,
            model=model,
            degraded=shortfall or ("" if bundle else "without a model"),
            coverage=product.attrs.get("coverage"),
            filled=product.attrs.get("filled_share"),
            drift=product.attrs.get("drift_share"),
        )
        self.outcome.product = described, data
        return Result.PRODUCT

    def _stage_scene(self, slot: datetime, scene: xr.Dataset, **facts: str) -> SceneRecord:
        self.outcome.scenes[slot] = self._encode_scene(scene, **facts)
        return self.outcome.scenes[slot][0]

    def _encode_scene(self, scene: xr.Dataset, **facts: str) -> tuple[SceneRecord, bytes]:
        data = to_bytes(scene)
        sha256 = hashlib.sha256(data).hexdigest()
        return SceneRecord(sha256=sha256, digest=values_digest(scene), recipe=self.recipe, **facts), data

    def _archived(self) -> xr.Dataset | None:
        try:
            return self._load_scene(self.job.slot.slot)
        except LostSceneError:
            if self.job.from_raw:
                return None
            raise

    def _station_scenes(self) -> StationScenes:
        return StationScenes({month: partial(self._load_scene, month) for month in self.job.scenes})

    def _load_scene(self, slot: datetime) -> xr.Dataset:
        key = keys.scene_key(*self.job.slot.series, slot)
        try:
            if self.job.state_dir:
                try:
                    return from_bytes(
                        (self.job.state_dir / "blobs" / self.job.scenes[slot].sha256).read_bytes()
                    )
                except FileNotFoundError:
                    pass
            return Archive(self.job.store).load(key)
        except StoreError:
            raise
        except OpsdError as error:
            raise LostSceneError(f"the scene {key} cannot be read: {error}") from None

    @contextmanager
    def _opened(self, item: Input) -> Iterator[Path | None]:
        """The per-file boundary: whatever goes wrong in the block becomes the file's verdict."""
        url, sources = item.entry.url, self.job.settings.sources
        location = sources[item.source] if item.source < len(sources) else None
        scratch = self.job.state_dir / "scratch" if self.job.state_dir else None
        self._reading(url)
        opened = False
        try:
            with self._stage("read"), local_copy(item.entry, location, scratch) as path:
                opened = True
                yield path
        except LostSceneError:
            raise
        except Exception as error:
            if isinstance(error, StoreError) and opened:
                raise
            self.outcome.verdicts[url] = _verdict_on(error)
            if self.outcome.verdicts[url].refusal is Refusal.CRASHED:
                self.outcome.traceback = traceback.format_exc()
            if not opened:
                yield None
        finally:
            self._reading(None)

    @contextmanager
    def _stage(self, name: str) -> Iterator[None]:
        started, seconds = time.perf_counter(), self.outcome.stage_seconds
        try:
            yield
        finally:
            seconds[name] = seconds.get(name, 0) + time.perf_counter() - started


def _verdict_on(error: Exception) -> Verdict:
    if isinstance(error, BadInputError):
        return Verdict(InputState.REFUSED, error.cause, error.reason)
    if isinstance(error, FileNotFoundError):
        return Verdict(InputState.GONE, "it was deleted before it could be read")
    if isinstance(error, PermissionError | IsADirectoryError):
        return Verdict(InputState.REFUSED, f"cannot open it: {error.strerror}", Refusal.UNREADABLE)
    if isinstance(error, NotReadyError | StoreError) or getattr(error, "errno", None):
        return Verdict(InputState.NEW, str(error))
    return Verdict(
        InputState.REFUSED, f"reading it failed ({type(error).__name__}: {error})", Refusal.CRASHED
    )


def _improves(parts: dict[str, steps.Part], held: dict[str, Any]) -> bool:
    """Whether freshly read files differ from a scene's inputs, with none of them lacking or poorer."""
    is_whole = all(kind in parts and parts[kind][0].tier <= used.tier for kind, used in held.items())
    return is_whole and any(
        kind not in held or part[0].digest != held[kind].digest for kind, part in parts.items()
    )


def _shortfall(spec: HourlySpec, scene: xr.Dataset, settings: Any) -> str:
    used = steps.inputs_of(scene)
    if lacking := [kind for kind in spec.kinds if kind not in used]:
        return f"without {', '.join(lacking)}"
    granules = (spec.identify(record.name, settings) for record in used.values())
    fallback = next((granule for granule in granules if granule and granule.fallback), None)
    return f"from the scan of {fallback.start:%H:%M}" if fallback else ""
