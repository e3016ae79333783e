"""The numbers that `scripts/fit_simulator.py` fits to GFS states and to libRadtran."""

import json
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

PATH = Path(__file__).with_suffix(".json")


@cache
def fitted(name: str) -> NDArray[np.float32]:
    return np.array(json.loads(PATH.read_text())[name], np.float32)
