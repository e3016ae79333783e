from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from opsd.pipelines.tropopause.model.network import Network, SqueezeExcitation
from opsd.pipelines.tropopause.model.options import read_options
from opsd.pipelines.tropopause.model.samples import load_stack
from opsd.pipelines.tropopause.model.statistics import Statistics
from opsd.pipelines.tropopause.training.examples import Examples
from opsd.pipelines.tropopause.training.fit_network import fit_network, huber_delta, value_loss
from tests.pipelines.tropopause.archives import TINY


@pytest.mark.parametrize(("mae", "delta"), [(0.1, 0.25), (0.6, 0.6), (3, 2)])
def test_hubers_threshold_follows_the_error_within_the_papers_range(mae, delta):
    assert huber_delta([9, mae]) == delta


def test_the_gradient_term_costs_a_ripple_but_not_an_offset():
    offset, known = torch.full((1, 4, 1), 0.5), torch.ones(1, 4, 1, dtype=torch.bool)
    ripple = offset * torch.tensor([1, -1, 1, -1])[:, None]
    plain, steep = (read_options({"gradient_loss": on, "gradient_weight": 2}) for on in (False, True))
    assert value_loss(ripple, known, 1, plain) == value_loss(offset, known, 1, steep) == 0.125
    assert value_loss(ripple, known, 1, steep) == 0.125 + 2 * 3 / 4


@pytest.mark.parametrize(("kind", "attention"), [("resunet", 0), ("att_resunet", 7)])
def test_the_network_is_built_as_the_paper_says(kind, attention):
    network = Network(6, read_options({"preset": "paper", "model": kind}))
    squeezes = [module.weigh[0] for module in network.modules() if isinstance(module, SqueezeExcitation)]
    assert [layer.in_features / layer.out_features for layer in squeezes] == [8] * attention
    assert [type(layer) for layer in network.encoder[0].branch[:6]] == [
        nn.BatchNorm2d,
        nn.ReLU,
        nn.Conv2d,
    ] * 2
    assert all(isinstance(layer, nn.ConvTranspose2d) for layer in network.enlarge)
    assert network(torch.zeros(2, 6, 29, 55))[0].shape == (2, 29, 55)


def test_training_stops_early_and_returns_the_best_epoch(archive, tmp_path):
    train = load_stack(archive[:8], lambda done, total: None)
    statistics, steps = Statistics.of(train), []
    # The better the training labels are learned, the worse their mirror image is met.
    mirrored = replace(train, pressure=2 * statistics.pressure_scale[0] - train.pressure)

    def error_after(epochs):
        given = {"epochs": epochs, "patience": 3, "schedule": "plateau", "pretrained": False}
        learnt, held = (Examples(s, None, statistics, read_options(TINY | given)) for s in (train, mirrored))
        network = fit_network(learnt, held, 0, tmp_path / str(epochs), lambda done, total: steps.append(done))
        return np.abs(network.estimate(held.features(...))[0] - held.targets(...)).mean()

    assert error_after(50) <= error_after(1)
    assert max(steps) < 10
