"""The readers' largest errors on the real satellite data in $OPSD_TEST_DATA.

Run as `python -m benchmarks.accuracy.readers`.
"""

import os
import tempfile
from pathlib import Path

import numpy as np

from opsd.imagers.agri import disk_view
from tests.imagers.granules import read
from tests.imagers.real_granules import NSMC_TABLE, fy4b_expected, gk2a_errors, wrap_fy4b


def main():
    data = Path(os.environ["OPSD_TEST_DATA"])
    with tempfile.TemporaryDirectory() as folder:
        scene = read(wrap_fy4b(data, Path(folder)))
    errors = scene["brightness_temperature"].values - fy4b_expected(data, scene.lat.values, scene.lon.values)
    print(f"FY-4B scene, {errors.size} values: {np.abs(errors).max():.5f} K")
    pixels = [*disk_view(104.7).to_pixels(*NSMC_TABLE[:2]), *disk_view(105).to_pixels(*NSMC_TABLE[:2])]
    print(f"AGRI navigation: {np.abs(pixels - NSMC_TABLE[2:]).max():.5f} pixels")
    kelvin, metres = gk2a_errors(data)
    print(f"GK2A window, {kelvin.size} pixels: {kelvin.max():.5f} K and {metres.max():.2f} m")


if __name__ == "__main__":
    main()
