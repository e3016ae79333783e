import numpy as np
import pytest
import torch
from torch import nn

from opsd.errors import OpsdError
from opsd.learning.torch_loop import Loop, Plan, as_module

X = torch.linspace(-1, 1, 64)[:, None]
Y = 3 * X - 1


class KilledError(Exception):
    pass


def train(checkpoint=None, truth=Y, dropout=0.0, stop_at=None, **plan):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Dropout(dropout), nn.Linear(1, 1))
    loop = Loop(network, Plan(**{"epochs": 12, "batches_per_epoch": 8, "rate": 0.2} | plan))

    def progress(done, total):
        if done == stop_at:
            raise KilledError

    loop.run(
        lambda random: np.split(random.permutation(len(X)), 8),
        lambda rows: (network(X[rows]) - Y[rows]).square().mean(),
        lambda candidate: (candidate(X) - truth).abs().mean(),
        checkpoint,
        progress,
    )
    return loop


def line(loop):
    return [parameter.item() for parameter in loop.network.parameters()]


@pytest.mark.parametrize("schedule", ["cosine", "linear", "plateau"])
def test_a_line_is_learned(schedule):
    assert line(train(schedule=schedule, bfloat16=True)) == pytest.approx([3, -1], abs=0.05)


@pytest.mark.parametrize(
    "plan", [{}, {"schedule": "plateau", "truth": -Y}, {"averaging": 0.1, "max_gradient_norm": 1}]
)
def test_a_killed_run_ends_as_one_that_never_stopped(tmp_path, plan):
    with pytest.raises(KilledError):
        train(tmp_path / "checkpoint", dropout=0.2, stop_at=45, **plan)
    # The steps before the checkpoint are not taken again.
    resumed = train(tmp_path / "checkpoint", dropout=0.2, stop_at=40, **plan)
    whole = train(dropout=0.2, **plan)
    assert (line(resumed), resumed.errors) == (line(whole), whole.errors)


def test_training_stops_early_with_the_best_epochs_weights():
    loop = train(truth=-Y, patience=3, rate=0.02)
    assert (loop.best_epoch, len(loop.errors)) == (1, 4)
    assert (loop.network(X) + Y).abs().mean().item() == loop.errors[0]


def test_a_start_that_nothing_beats_is_kept():
    loop = train(truth=-Y, validate_start=True)
    torch.manual_seed(0)
    assert line(loop) == [parameter.item() for parameter in nn.Linear(1, 1).parameters()]
    assert loop.best_epoch == 0


def test_divergence_is_an_error():
    with pytest.raises(OpsdError, match="diverged"):
        train(truth=Y * np.nan)


def test_arrays_become_parameters_of_the_same_names():
    weights = {"first.weight": np.ones((2, 3), "f4"), "first.bias": np.zeros(2, "f4")}
    assert {name: p.shape for name, p in as_module(weights).named_parameters()} == {
        "first.weight": (2, 3),
        "first.bias": (2,),
    }
