"""What a worker does with a job. It writes nothing: scenes and products go back as bytes."""

import hashlib
import traceback
from collections.abc import Callable
from urllib.parse import urlencode

import xarray as xr

from opsd.contract.intake import Granules
from opsd.contract.scenes import Scenes, suspicion_of
from opsd.daemon.worker.messages import Job, Outcome, Result, Task
from opsd.errors import OpsdError, StoreError, describe
from opsd.formats.netcdf import to_bytes, values_digest
from opsd.ledger.scenes import SceneRecord
from opsd.ledger.slots import WITHOUT_MODEL, ProductRecord
from opsd.processing import granules, make
from opsd.processing.archive import Archive
from opsd.processing.files import FileReader
from opsd.processing.fingerprints import no_model_advice, product_fingerprint, product_recipe, scene_recipe
from opsd.processing.ingest import ingest
from opsd.processing.product_files import netcdf_of, output_of, wanted_outputs
from opsd.registry.bundle import choose_model


def run_job(job: Job, on_open: Callable[[str | None], None] = lambda url: None) -> Outcome:
    """`on_open` is told which file is open, so that a crash can be put down to it."""
    scratch = job.state_dir and job.state_dir / "scratch"
    reader = FileReader(job.settings, job.simulated, job.now, scratch, on_open)
    outcome = Outcome(files=reader.results, stage_seconds=reader.stage_seconds)
    try:
        outcome.result = _run(job, reader, outcome)
    except (StoreError, OSError) as error:
        return Outcome(Result.POSTPONED, str(error))
    except OpsdError as error:
        outcome.result, outcome.note = Result.FAILED, str(error)
    except Exception as error:
        outcome.result, outcome.note = Result.CRASHED, describe(error)
        outcome.traceback = traceback.format_exc()
    outcome.traceback = outcome.traceback or reader.traceback
    is_broken_off = outcome.result in (Result.FAILED, Result.CRASHED, Result.INCOMPLETE, Result.RAW_GONE)
    if is_broken_off and not outcome.scenes:
        # A file that reached no scene stays new, and a cursor never moves past rows that were not kept.
        outcome.files = {url: result for url, result in outcome.files.items() if not result.is_sound}
    return outcome


def _run(job: Job, reader: FileReader, outcome: Outcome) -> Result:
    archive = Archive(job.store, job.state_dir and job.state_dir / "blobs")
    if job.task is Task.PICTURE:
        outcome.picture = make.draw(archive.product(*job.slot))
        return Result.UNCHANGED

    scenes = archive.scenes(job.scenes)
    changes = ingest(reader, job.slot, job.inputs, scenes, job.mode, job.least)
    if changes.lacking:
        troubles = (f"{url}: {result.note}" for url, result in reader.results.items() if not result.is_sound)
        outcome.note = next(troubles, "")
        return Result.RAW_GONE if job.mode.is_from_raw and job.slot in job.scenes else Result.INCOMPLETE
    if changes.scenes:
        with reader.stage("write"):
            outcome.scenes = {slot: _encode_scene(job, scene) for slot, scene in changes.scenes.items()}
    outcome.slots = changes.slots
    outcome.observed = changes.newest_observation
    if not (changes.scenes or job.rerun):
        return Result.UNCHANGED
    if job.task is Task.INGEST:
        return Result.ARCHIVED
    return _make(job, scenes.updated(changes.scenes), reader, outcome)


def _make(job: Job, scenes: Scenes, reader: FileReader, outcome: Outcome) -> Result:
    with reader.stage("prepare"):
        scene = make.compose(job.slot, scenes, job.settings, job.withdrawn)
    if scene is None:
        outcome.note = f"the {job.pipeline.calendar.unit} holds no observations"
        return Result.EMPTY
    if not job.publish:
        return Result.ARCHIVED
    traits = make.traits_of(scene)
    bundle = choose_model(job.models, traits)
    if bundle is None:
        outcome.note = no_model_advice(job.slot.pipeline, traits, job.models)
        if job.pipeline.needs_model:
            return Result.NO_MODEL
    model = bundle.id if bundle else ""

    intake = job.pipeline.intake
    recipe = product_recipe(job.pipeline, job.settings)
    mark = degraded = ""
    if isinstance(intake, Granules):
        record = outcome.scenes[job.slot][0] if outcome.scenes else job.scenes[job.slot]
        recipe = product_recipe(job.pipeline, job.settings, record.recipe)
        digest = record.digest if scene is scenes[job.slot] else values_digest(scene)
        mark = product_fingerprint(digest, record.traits, model, recipe)
        degraded = suspicion_of(scene) or granules.shortfall(intake, scenes[job.slot], job.settings)
        if mark == job.current:
            return Result.UNCHANGED
    with reader.stage("infer"):
        is_overridden = model in job.overridden
        product = make.make_product(job.pipeline, scene, bundle, job.settings, job.revision, is_overridden)
    # New rows of tables reach into the margins of slots whose own values they leave as they were.
    mark = mark or values_digest(product)
    if mark == job.current:
        return Result.UNCHANGED

    with reader.stage("write"):
        data = netcdf_of(product, job.settings, job.publisher)
        outputs = _encode_outputs(job, product, outcome)
    described = ProductRecord(
        sha256=hashlib.sha256(data).hexdigest(),
        recipe=recipe,
        traits=traits.model_dump_json(),
        revision=job.revision,
        fingerprint=mark,
        model=model,
        degraded=degraded or ("" if bundle else WITHOUT_MODEL),
        suspect=bool(suspicion_of(scene)),
        unverified="verification" in product.attrs,
        coverage=product.attrs.get("coverage"),
        filled=product.attrs.get("filled_share"),
        drift=product.attrs.get("drift_share"),
        measured=_measured(job, product),
        outputs=outputs,
        overridden=is_overridden,
    )
    outcome.product = described, data
    return Result.PRODUCT


def _encode_outputs(job: Job, product: xr.Dataset, outcome: Outcome) -> str:
    """Gives `ProductRecord.outputs`. The NetCDF is the record, and goes out even if one of them fails."""
    digests: dict[str, str] = {}
    for output in wanted_outputs(product, job.settings):
        try:
            data = output_of(product, output, job.publisher)
        except Exception as error:
            outcome.note = "; ".join(filter(None, [outcome.note, f"no {output}: {describe(error)}"]))
            outcome.traceback = traceback.format_exc()
            continue
        digests[output] = hashlib.sha256(data).hexdigest()
        outcome.outputs[digests[output]] = data
    return urlencode(digests)


def _measured(job: Job, product: xr.Dataset) -> str:
    if job.pipeline.measured_hours is None:
        return ""
    return f"{sum(1 << hour for hour in job.pipeline.measured_hours(product)):x}"


def _encode_scene(job: Job, scene: xr.Dataset) -> tuple[SceneRecord, bytes]:
    data = to_bytes(scene)
    record = SceneRecord(
        sha256=hashlib.sha256(data).hexdigest(),
        digest=values_digest(scene),
        recipe=scene_recipe(job.pipeline, job.settings),
    )
    if isinstance(job.pipeline.intake, Granules):
        kinds = ",".join(granules.inputs_of(scene))
        record = record.model_copy(update={"traits": make.traits_of(scene).model_dump_json(), "kinds": kinds})
    return record, data
