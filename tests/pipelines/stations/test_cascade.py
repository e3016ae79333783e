"""The paper's method: pre-fill, choice of drivers, cascade, network and loss."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor

from opsd.errors import OpsdError
from opsd.pipelines.stations.filling.record import NAMES, Gap, Record
from opsd.pipelines.stations.paper.cascade import Cascade, Series, Stage, prefill
from opsd.pipelines.stations.paper.fit_cascade import _out_of_bag_error, select_drivers
from opsd.pipelines.stations.paper.networks import build_network, views_loss
from opsd.pipelines.stations.paper.sequence import SequenceModel, train_network
from opsd.pipelines.stations.training.options import Options
from tests.pipelines.stations.records import job, record


@given(st.sets(st.integers(0, 59), min_size=3, max_size=50))
def test_prefill_is_scikit_learns_distance_weighted_knn_in_time(known):
    hours, known = np.arange(60), sorted(known)
    values = np.full(60, np.nan)
    values[known] = np.sin(known)
    peer = KNeighborsRegressor(3, weights="distance").fit(np.c_[known], values[known])
    # A tie for third place goes to the earlier hour.
    np.testing.assert_allclose(prefill(values, hours), peer.predict(np.c_[hours - 1e-9]), atol=1e-6)


def test_the_out_of_bag_error_is_scikit_learns():
    drivers = np.random.default_rng(0).normal(size=(300, 3)).astype(np.float32)
    target = drivers[:, 0] * drivers[:, 1]
    forest = RandomForestRegressor(30, oob_score=True, random_state=0).fit(drivers, target)
    expected = np.sqrt(np.mean((forest.oob_prediction_ - target) ** 2))
    assert _out_of_bag_error(forest, drivers, target) == pytest.approx(expected)


def test_selection_ranks_sunshine_first_and_noise_last_for_net_radiation(tmp_path):
    source = record(names=["Ta", "Rn", "SW"])
    source.values[NAMES.index("P")] = np.random.default_rng(0).normal(size=len(source))
    selections = select_drivers(source, Options(trees=40, rows=7000), job(tmp_path))
    assert list(selections) == ["Ta", "Rn"]
    assert list(selections["Rn"].importance) == ["SW", "Ta", "P"]


def test_selection_keeps_a_weak_second_driver_and_drops_noise(tmp_path):
    source = record(names=["Ta"])
    strong, weak, *noise = np.random.default_rng(0).uniform(size=(5, len(source)))
    source.values[0], source.values[-5:] = strong + 0.1 * weak, [strong, weak, *noise]
    selection = select_drivers(source, Options(trees=40, rows=7000), job(tmp_path))["Ta"]
    assert selection.chosen == list(NAMES[-5:-3])


def test_a_lone_variable_has_no_cascade(tmp_path):
    with pytest.raises(OpsdError, match="another to drive it"):
        select_drivers(record(names=["Ta"]), Options(), job(tmp_path))


def test_a_filled_variable_drives_the_next_one():
    values = np.full((len(NAMES), 100), np.nan, np.float32)
    values[[0, 1, -1]] = [np.zeros(100), np.zeros(100), np.arange(100)]
    values[:2, 50] = np.nan
    stages = {"Ta": Stage(["SW"], lambda x: 2 * x[:, 0]), "RH": Stage(["Ta"], lambda x: x[:, 0] + 1)}
    cascade = Cascade(stages, np.zeros(len(NAMES)), np.ones(len(NAMES)))
    source, gaps = Record(values, 0, 0, 0), [Gap(target, 50, 51) for target in range(3)]
    np.testing.assert_equal([value[0] for value, _ in cascade.estimate(source, gaps)], [100, 101, np.nan])
    # With its only driver gone for good, a model has nothing to say.
    values[-1] = np.nan
    assert np.isnan(next(cascade.estimate(replace(source, values=values), gaps[:1]))).all()


def test_the_loss_has_the_papers_three_parts():
    views, truth = torch.tensor([[[0.5, 9.0]], [[3.0, 9.0]]]), torch.tensor([[0.0, np.nan]])
    # Smooth L1 of 0.5, of 3, and of the distance 2.5. The unknown hour does not count.
    assert float(views_loss(views, truth)) == pytest.approx(0.125 + 2.5 + 0.1 * 2)


def test_the_network_is_the_papers_and_serves_the_mean_of_two_views():
    torch.manual_seed(0)
    network, day = build_network("Transformer-CNN", 3, 16).eval(), torch.randn(1, 24, 3)
    assert len({scale.kernel_size for scale in network.scales}) == 3
    assert network.attention.num_heads == 4
    first, second = network(day).detach()[:, 0]
    assert (first != second).any()
    # The second window of a longer series reads these 24 hours, and answers for their middle.
    served = SequenceModel(network)(np.pad(day[0].numpy(), ((6, 6), (0, 0))))
    np.testing.assert_allclose(served[12:24], ((first + second) / 2)[6:18], atol=1e-5)


@pytest.mark.parametrize("name", ["LSTM", "GRU", "Transformer", "Transformer-CNN"])
def test_each_network_learns_from_its_drivers(name):
    drivers = np.random.default_rng(0).normal(size=(1000, 2)).astype(np.float32)
    target = drivers[:, 0] - drivers[:, 1]
    training, validation = Series(drivers[:800], target[:800]), Series(drivers[800:], target[800:])
    predict = train_network(name, Options(steps=150, embedding=16), 0, training, validation)
    assert np.std(predict(validation.drivers) - validation.target) < 0.5 * target.std()
