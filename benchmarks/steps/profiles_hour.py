"""A whole hour of profiles with 81 paper-size models, beside a chain of satpy, ONNX Runtime and SHARPlib.

Ours goes from twelve simulated full-disk files to the product's bytes, in a process of its own. The chain is
charged only for the ten channels, the models and one CAPE: no peer reads the profile files. One model trained
on the hour's own rows stands for all 81; ours maps separate copies, while the chain keeps one warm.
ONNX Runtime would take minutes, so `run` times it on every ninth model and scales by rows.
`python -m benchmarks.steps.profiles_hour` times it on all.
"""

import multiprocessing
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Result, best_of, peak_memory_mb
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles.columns import FEATURES, SHAPE, level_features, scene_columns
from opsd.pipelines.profiles.model.refiner import Envelope
from opsd.pipelines.profiles.model.trees import packed_path
from opsd.pipelines.profiles.pipeline import CHANNELS
from opsd.pipelines.profiles.settings import ProfileSettings
from opsd.processing.batch import prepare_files
from opsd.processing.make import make_product
from opsd.processing.product_files import netcdf_of
from opsd.registry.bundle import Manifest, Validity, seal_bundle
from opsd.science.forest import Forest
from opsd.science.grids import PRESSURE_LEVELS, profile_grid
from opsd.settings.base import Publisher

THREADS = os.cpu_count()
SETTINGS = ProfileSettings(threads=THREADS)


def write_hour(folder):
    from benchmarks.steps.full_granules import SLOT, ami_disks, profile_file
    from opsd.simulate import ami

    view = ami.VIEWS["fd020ge"]
    rows, across = (np.sin(np.arange(size, dtype=np.float32) / 40) for size in view.view.shape)
    cloud_mask = ami.write_cloud_mask(folder, SLOT, 0.5 + rows[:, None] * across / 2, view)
    return [*ami_disks(folder), cloud_mask, profile_file(folder, "fd060ge")]


def scene_of(paths):
    ((_, scene),) = prepare_files(find_pipeline("profiles"), paths, SETTINGS)
    return scene


def rows_by_level(columns):
    complete = columns.take(columns.is_complete)
    levels = (level_features(profiles, complete.surface) for profiles in complete.profiles.swapaxes(0, 1))
    return [rows[np.isfinite(rows[:, 0])] for rows in levels]


def stand_in_model(levels):
    """Trained on rows of every level, so that the hour's rows spread over its leaves."""
    from benchmarks.steps.paper_model import TRAINING_ROWS, trained

    def training_data():
        rng = np.random.default_rng(0)
        rows = rng.choice(np.vstack(levels), TRAINING_ROWS, replace=False)
        waves = np.sin(2 * (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-6)).sum(axis=1)
        return rows, (waves + rng.normal(size=TRAINING_ROWS)) / 20

    return trained("hour_model", training_data, list(FEATURES))


def write_bundle(folder, model_file, columns):
    folder.mkdir()
    first, *others = (packed_path(folder, *index) for index in np.ndindex(SHAPE))
    Forest.from_text(model_file.read_text()).save(first)
    for path in others:
        shutil.copyfile(first, path)
    inputs = columns.profiles, columns.surface, columns.lat, columns.lon
    envelope = Envelope(*(np.stack([np.nanmin(a, -1), np.nanmax(a, -1)], -1) for a in inputs))
    details = {
        "features": list(FEATURES),
        "levels": PRESSURE_LEVELS.tolist(),
        "weights": [[weight] * len(PRESSURE_LEVELS) for weight in (1, 0.5, 0.5)],
        "envelope": envelope.as_json(),
    }
    validity = Validity(simulated=True)
    return seal_bundle(
        folder, Manifest(pipeline="profiles", kind="lightgbm", validity=validity, details=details)
    )


def our_hour(paths, bundle):
    """The seconds of a worker's first hour and of its second, and its peak memory."""

    def work():
        product = make_product(find_pipeline("profiles"), scene_of(paths), bundle, SETTINGS)
        if product.attrs["refined_share"] < 0.99:
            raise RuntimeError(f"the models served only {product.attrs['refined_share']:.0%} of the columns")
        return netcdf_of(product, SETTINGS, Publisher())

    return best_of(work, 1, warm_up=False), best_of(work, 1, warm_up=False), peak_memory_mb()


def peers_hour(paths, scene, columns, model_file, onnx_every):
    """The seconds of each link of the chain."""
    from benchmarks.steps.convection import sharplib_cape
    from benchmarks.steps.paper_model import onnx_predictor
    from benchmarks.steps.readers import fastest_satpy

    channels, kelvin = [channel.upper() for channel in CHANNELS], scene["brightness_temperature"].values
    satpy, reading = fastest_satpy("ami_l1b", paths[: len(CHANNELS)], channels, profile_grid(), kelvin, 1)

    predict = onnx_predictor(model_file, THREADS)
    batches = [rows for rows in rows_by_level(columns) for _ in range(SHAPE[0])]
    timed = batches[onnx_every // 2 :: onnx_every]
    predict(timed[0][:1000])
    scale = sum(map(len, batches)) / sum(map(len, timed))
    models = scale * best_of(lambda: list(map(predict, timed)), 1, warm_up=False)

    present = columns.take(columns.has_profile)
    lifting = best_of(lambda: sharplib_cape(*present.profiles[:2], present.surface_pressure), 1)
    return {satpy: reading, f"ONNX Runtime ({len(timed)} of 81 timed)": models, "SHARPlib": lifting}


def run(onnx_every=9):
    with tempfile.TemporaryDirectory() as name:
        paths = write_hour(Path(name))
        scene = scene_of(paths)
        columns = scene_columns(scene)
        model_file = stand_in_model(rows_by_level(columns))
        bundle = write_bundle(Path(name) / "bundle", model_file, columns)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            first, warm, megabytes = pool.apply(our_hour, (paths, bundle))
        links = peers_hour(paths, scene, columns, model_file, onnx_every)
    title = f"An hour with 81 paper-size models, threads={THREADS}"
    yield Result(title, warm, peer="satpy, ONNX Runtime, SHARPlib", theirs=sum(links.values()), target=4)
    yield Result("The first hour, which checks and maps the models", first)
    yield Result("Peak of the worker", megabytes, "MB", target=2000)
    for link, seconds in links.items():
        yield Result(f"Of the chain: {link}", seconds)


if __name__ == "__main__":
    for result in run(onnx_every=1):
        print(result, result.ratio or "")
