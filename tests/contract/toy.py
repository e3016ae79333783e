"""A fourth pipeline, of which shared code knows nothing. Its file holds one number for an hour.

Its product is that number, its change since the hour before, and the mean of that hour's tropopause scene.
The letter in a file's name is its kind: `a` is enough for an hour, and so are `b` and `c` together.
"""

import re
import sys
from datetime import UTC, datetime

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from opsd.contract.intake import Granule, Granules, InputSet
from opsd.contract.pipeline import Need, Pipeline
from opsd.errors import BadInputError, BadProductError, Refusal
from opsd.series import HOURLY, Series
from opsd.settings.base import HourlySettings
from opsd.times import HOUR

TABLE = '[toy]\nsources = ["in"]\n'


class ToySettings(HourlySettings):
    scale: float = 1


def write(folder, hour, number, kind="a"):
    path = folder / f"toy_{kind}_{hour:%Y%m%d%H}.txt"
    path.write_text(str(number))
    return path


def identify(name, settings):
    if match := re.fullmatch(r"toy_([abc])_(\d{10})\.txt", name):
        hour = datetime.strptime(match[2], "%Y%m%d%H").replace(tzinfo=UTC)
        return Granule(match[1], name, hour, hour)
    return None


def read_input(path, granule, settings):
    try:
        return xr.Dataset({granule.kind: float(path.read_bytes())}, attrs={"coverage": 1})
    except ValueError:
        raise BadInputError(Refusal.FOREIGN, "it holds no number") from None


def assemble(parts, previous, slot, settings):
    kept = {} if previous is None else dict(previous)
    return xr.Dataset(kept | {kind: part[kind] for kind, part in parts.items()})


def needs(series, configured):
    return [Need(series, before=HOUR), Need(Series("tropopause"))]


def compose(slot, scenes, settings):
    number = total(scenes[slot])
    earlier = scenes.get(slot._replace(slot=slot.slot - HOUR))
    image = scenes.get(slot._replace(pipeline="tropopause"))
    values = {
        "number": number,
        "change": np.nan if earlier is None else number - total(earlier),
        "kelvin": np.nan if image is None else float(image.brightness_temperature.mean()),
    }
    return xr.Dataset(values, attrs=scenes[slot].attrs)


def total(scene):
    return sum(map(float, scene.values()))


def infer(scene, model, settings):
    return scene.assign(number=scene.number * settings.scale).drop_attrs().assign_attrs(title="Toy")


def validate(product):
    if product.number < 0:
        raise BadProductError("the number is negative")


def plot(dataset, point=None):
    return Figure()


def this_module():
    return sys.modules[__name__]


PIPELINE = Pipeline(
    name="toy",
    settings=ToySettings,
    calendar=HOURLY,
    intake=Granules(
        identify, lambda settings: [InputSet(("a",), ("a",)), InputSet(("b", "c"), ("b",))], this_module
    ),
    needs=needs,
    compose=compose,
    prepare_version=1,
    algorithm_version=1,
    scene_settings=frozenset(),
    product_settings=frozenset({"scale"}),
    needs_model=False,
    serving=this_module,
    plotting=this_module,
    # None are ever configured, so it is never trained.
    references=this_module,
    training=this_module,
    evaluation=this_module,
)
