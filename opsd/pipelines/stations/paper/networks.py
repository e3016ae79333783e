"""The paper's Transformer-CNN, and the plainer networks that it is compared with.

Each maps (windows, hours, drivers) to (views, windows, hours); the prediction is the mean of the views.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, relu, smooth_l1_loss

from opsd.pipelines.stations.paper.cascade import WINDOW_HOURS

_DROPOUT = 0.1
_HEADS = 4
_KERNELS = (3, 5, 7)
_VIEW_DISTANCE = 0.1


class TransformerCNN(nn.Module):
    serving_masks: Tensor

    def __init__(self, drivers: int, size: int) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Linear(drivers, size), nn.LayerNorm(size))
        self.feed_forward = nn.Sequential(
            nn.Linear(size, 2 * size), nn.ReLU(), nn.Linear(2 * size, size), nn.ReLU(), nn.Linear(size, size)
        )
        self.scales = nn.ModuleList(nn.Conv1d(size, size // 2, k, padding=k // 2) for k in _KERNELS)
        self.merge = nn.Conv1d(len(_KERNELS) * (size // 2), size, 1)
        self.position = nn.Parameter(torch.empty(WINDOW_HOURS, size))
        self.attention = nn.MultiheadAttention(size, _HEADS, batch_first=True)
        self.decode = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, 1))
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)
        # Serving uses two fixed dropout masks, so that the same scene always gives the same product.
        draw = torch.rand(1, WINDOW_HOURS, size)
        masks = torch.stack([draw > _DROPOUT, draw < 1 - _DROPOUT]) / (1 - _DROPOUT)
        self.register_buffer("serving_masks", masks)

    def forward(self, drivers: Tensor) -> Tensor:
        hidden = self.embed(drivers)
        hidden = hidden + self.feed_forward(hidden)
        local = torch.cat([relu(scale(hidden.mT)) for scale in self.scales], dim=1)
        hidden = hidden + self.merge(local).mT + self.position
        hidden = hidden + self.attention(hidden, hidden, hidden, need_weights=False)[0]
        views = hidden.expand(2, *hidden.shape)
        return self.decode(dropout(views, _DROPOUT) if self.training else views * self.serving_masks)[..., 0]


class Transformer(nn.Module):
    def __init__(self, drivers: int, size: int) -> None:
        super().__init__()
        self.embed = nn.Linear(drivers, size)
        self.position = nn.Parameter(0.1 * torch.randn(WINDOW_HOURS, size))
        self.encode = nn.TransformerEncoderLayer(size, _HEADS, 2 * size, _DROPOUT, batch_first=True)
        self.decode = nn.Linear(size, 1)

    def forward(self, drivers: Tensor) -> Tensor:
        return self.decode(self.encode(self.embed(drivers) + self.position))[None, ..., 0]


class Recurrent(nn.Module):
    def __init__(self, cell: type[nn.LSTM | nn.GRU], drivers: int, size: int) -> None:
        super().__init__()
        self.encode = cell(drivers, size, batch_first=True)
        self.decode = nn.Linear(size, 1)

    def forward(self, drivers: Tensor) -> Tensor:
        return self.decode(self.encode(drivers)[0])[None, ..., 0]


def build_network(name: str, drivers: int, size: int) -> nn.Module:
    if name in ("LSTM", "GRU"):
        return Recurrent(getattr(nn, name), drivers, size)
    return {"Transformer": Transformer, "Transformer-CNN": TransformerCNN}[name](drivers, size)


def views_loss(views: Tensor, truth: Tensor) -> Tensor:
    """Each view's smooth L1 error where the truth is known, plus a tenth of the distance between views."""
    known = ~truth.isnan()
    views, truth = views[:, known], truth[known]
    errors = sum(smooth_l1_loss(view, truth) for view in views)
    return errors + _VIEW_DISTANCE * smooth_l1_loss(views[0], views[-1])
