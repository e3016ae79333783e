"""The bundled network. For each of a ladder of levels it gives the odds that the tropopause lies above it.

Beside the subtropical jet the tropopause is either high or low, and seldom between. The mean of the two is a
ramp that no atmosphere has; the median of these odds keeps the break.
"""

import numpy as np
import torch
from torch import Tensor, nn

from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.model.network import UNet
from opsd.pipelines.tropopause.pretrained.inputs import FEATURES

# In hPa, top first.
LEVELS = np.geomspace(75, 540, 24, dtype=np.float32)
_WIDTH, _DEPTH, _CELL_WIDTH, _DROPOUT = 24, 2, 48, 0.2
# The odds before any training: even at 190 hPa, and rising downwards.
_PRIOR = torch.from_numpy(6 * np.log(LEVELS / 190))[:, None, None]

# Between each two levels the odds are interpolated once, so that the estimate shows no steps.
_FINE_LEVELS = np.geomspace(LEVELS[0], LEVELS[-1], 2 * LEVELS.size - 1, dtype=np.float32)
_TO_FINE = np.array([np.interp(np.log(_FINE_LEVELS), np.log(LEVELS), one) for one in np.eye(LEVELS.size)])
_EDGES = np.r_[_FINE_LEVELS[0], (_FINE_LEVELS[1:] + _FINE_LEVELS[:-1]) / 2, _FINE_LEVELS[-1]]
# At 1 the estimate would be the mean; it tends to the median.
_SHARPNESS = 4


class OddsNetwork(UNet):
    """The paper's Att-ResUNet_DEM, from (scene, feature, lat, lon) to log odds (scene, level, lat, lon)."""

    def __init__(self) -> None:
        # What a cell's channels say of its column is the same everywhere, so that is worked out first.
        by_cell = nn.Sequential(
            nn.Conv2d(FEATURES, _CELL_WIDTH, 1),
            nn.GELU(),
            nn.Conv2d(_CELL_WIDTH, _CELL_WIDTH, 1),
            nn.GELU(),
            nn.Conv2d(_CELL_WIDTH, _WIDTH, 1),
        )
        super().__init__(by_cell, _WIDTH, _DEPTH, attention=True, dropout=_DROPOUT)
        self.odds = nn.Conv2d(_WIDTH, LEVELS.size, 1)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> Tensor:
        return self.odds(self.hidden(features)).float() + _PRIOR

    def estimate(self, features: Floats) -> Floats:
        with torch.inference_mode():
            return self(torch.from_numpy(features)).numpy()


def summarise(odds: Floats) -> Floats:
    """From log odds to (2, scene, lat, lon): the estimate, and the distribution's RMS distance from it."""
    fine = torch.from_numpy(np.moveaxis(odds, 1, -1) @ _TO_FINE.astype(np.float32))
    pressure = _EDGES[0] + torch.sigmoid(-_SHARPNESS * fine).numpy() @ np.diff(_EDGES)
    above = torch.sigmoid(fine).cummax(dim=-1).values.numpy()
    chances = np.diff(above, prepend=np.float32(0), append=np.float32(1))
    spread = np.sqrt((chances * (_EDGES - pressure[..., None]) ** 2).sum(axis=-1))
    return np.stack([pressure, spread])
