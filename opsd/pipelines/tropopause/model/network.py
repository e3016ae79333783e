"""ResUNet, with or without channel attention."""

from itertools import pairwise
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn import functional

from opsd.pipelines.tropopause.fields import Floats
from opsd.pipelines.tropopause.model.options import Options

_WEIGHTS = "network.safetensors"
_REDUCTION = 8


class SqueezeExcitation(nn.Module):
    """Weighs each channel by what the means of all channels say of it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = width // _REDUCTION
        self.weigh = nn.Sequential(
            nn.Linear(width, narrow), nn.ReLU(), nn.Linear(narrow, width), nn.Sigmoid()
        )

    def forward(self, x: Tensor) -> Tensor:
        return x * self.weigh(functional.adaptive_avg_pool2d(x, 1).flatten(1))[..., None, None]


class ResidualBlock(nn.Module):
    """Full pre-activation: normalise, rectify and convolve twice, then add the input."""

    def __init__(self, inputs: int, width: int, attention: bool, stride: int = 1) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.BatchNorm2d(inputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(inputs, width, 3, stride, padding=1, bias=False),
            nn.BatchNorm2d(width),
            nn.ReLU(inplace=True),
            nn.Conv2d(width, width, 3, padding=1),
            SqueezeExcitation(width) if attention else nn.Identity(),
        )
        self.shortcut = nn.Identity() if inputs == width else nn.Conv2d(inputs, width, 1, stride, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x) + self.shortcut(x)


class UNet(nn.Module):
    """An encoder and a decoder of residual blocks, behind a layer `first` that gives `width` channels."""

    def __init__(self, first: nn.Module, width: int, depth: int, attention: bool, dropout: float = 0) -> None:
        super().__init__()
        levels = list(pairwise(width << level for level in range(depth + 1)))
        self.stem = nn.Sequential(first, ResidualBlock(width, width, attention))
        self.encoder = nn.ModuleList(ResidualBlock(fine, coarse, attention, 2) for fine, coarse in levels)
        self.enlarge = nn.ModuleList(nn.ConvTranspose2d(coarse, fine, 2, 2) for fine, coarse in levels[::-1])
        self.decoder = nn.ModuleList(ResidualBlock(2 * fine, fine, attention) for fine, _ in levels[::-1])
        self.dropout = nn.Dropout2d(dropout)

    def hidden(self, features: Tensor) -> Tensor:
        x = self.stem(features.contiguous(memory_format=torch.channels_last))
        skips = []
        for block in self.encoder:
            skips.append(x)
            x = self.dropout(block(x))
        for enlarge, block, skip in zip(self.enlarge, self.decoder, reversed(skips), strict=True):
            # Doubling overshoots an odd size by one. Resizing to the skip's size by nearest node is this cut.
            x = enlarge(x)[..., : skip.shape[-2], : skip.shape[-1]]
            x = block(self.dropout(torch.cat([x, skip], dim=1)))
        return x


class Network(UNet):
    """Maps (scene, feature, lat, lon) to scaled pressure, and the logarithm of its expected error."""

    def __init__(self, features: int, options: Options) -> None:
        width = options.width
        first = nn.Conv2d(features, width, 3, padding=1)
        super().__init__(first, width, options.depth, attention=options.model != "resunet")
        self.value = nn.Conv2d(width, 1, 1)
        self.error = (
            nn.Sequential(
                nn.Conv2d(width, width, 3, padding=1), nn.ReLU(inplace=True), nn.Conv2d(width, 1, 1)
            )
            if options.learned_uncertainty
            else None
        )
        nn.init.zeros_(self.value.weight)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        x = self.hidden(features)
        # bfloat16 would round pressure to about half a hectopascal.
        with torch.autocast(x.device.type, enabled=False):
            value = self.value(x.float())[:, 0]
        if self.error is None:
            return value, torch.zeros_like(value)
        # Detached, so that learning the error cannot cost the value any accuracy.
        log_error = self.error(x.detach()).float()
        # A 1-2-1 filter removes the checkerboard that transposed convolutions leave.
        for padding in (1, 0):
            log_error = functional.avg_pool2d(log_error, 2, 1, padding, count_include_pad=False)
        return value, log_error[:, 0]

    def estimate(self, features: Floats) -> tuple[Floats, Floats]:
        with torch.inference_mode():
            value, log_error = self(torch.from_numpy(features))
        return value.numpy(), log_error.numpy()

    def save(self, folder: Path) -> None:
        weights = {name: value.contiguous() for name, value in self.state_dict().items()}
        (folder / _WEIGHTS).write_bytes(save(weights))


def load_network(folder: Path, features: int, options: Options) -> Network:
    network = Network(features, options)
    network.load_state_dict(load((folder / _WEIGHTS).read_bytes()))
    return network.eval()
