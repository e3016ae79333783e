"""What dew point, heights and the indices add to a profiles hour, from its files to the product's bytes."""

import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from benchmarks.harness import Result
from benchmarks.steps.profiles_hour import SETTINGS, scene_of, write_hour
from opsd.pipelines import find_pipeline
from opsd.pipelines.profiles import infer
from opsd.processing.make import make_product
from opsd.processing.product_files import netcdf_of
from opsd.settings.base import Publisher


def cpu_seconds(paths):
    """Without a model, which leaves them their largest share. The first run warms up."""
    times = []
    for _ in range(3):
        start = time.process_time()
        product = make_product(find_pipeline("profiles"), scene_of(paths), None, SETTINGS)
        netcdf_of(product, SETTINGS, Publisher())
        times.append(time.process_time() - start)
    return min(times)


def run():
    with tempfile.TemporaryDirectory() as name:
        paths = write_hour(Path(name))
        whole = cpu_seconds(paths)
        with patch.object(infer, "forecasters_fields", return_value={}):
            plain = cpu_seconds(paths)
    return [
        Result("an unrefined hour without them", plain, "CPU s"),
        Result("what they add", 100 * (whole / plain - 1), "%", target=25),
    ]
