"""Tests of the losses and the two stages of cascaded training."""

import dataclasses

import numpy as np
import pytest
import torch

from cclh.model.config import ModelConfig
from cclh.model.network import Network
from cclh.model.predictor import Model
from cclh.training import loop
from cclh.training.cascade import CascadeTask, collate_labeled_batch, compute_losses
from cclh.training.examples import build_examples

CONFIG = ModelConfig(
    preset="default",
    hidden=16,
    gru_layers=1,
    graph_layers=1,
    failure_types=("cpu", "memory"),
    names_workloads=False,
)
FIRST_STAGE, SECOND_STAGE = "culprit", "culprit and type"


@pytest.fixture(scope="module")
def fault_cases(small_dataset):
    return [case for case in small_dataset if case.label.culprit]


@pytest.fixture(scope="module")
def examples(fault_cases):
    return [example for case in fault_cases for example in build_examples(case, CONFIG)]


@pytest.fixture
def network():
    torch.manual_seed(0)
    return Network(CONFIG).eval()


def compute_example_losses(network, examples):
    return compute_losses(network, collate_labeled_batch(network, examples))


def train_network(network, examples, on_epoch, epoch_count, theta, learning_rate=0.01):
    schedule = loop.Schedule(epoch_count, 4, learning_rate, weight_decay=0.1, max_stalled_epochs=3)
    task = CascadeTask(network, examples, [], epoch_count, theta)
    loop.run_training_loop(task, examples, schedule, on_epoch)


def test_compute_losses_matches_equations_12_and_13(network, fault_cases, examples):
    expected_localization = expected_classification = 0.0
    for case, example in zip(fault_cases, examples, strict=True):
        prediction = Model("random", CONFIG, network).predict(case.load_analysis())
        [culprit] = np.flatnonzero(example.culprit_mask)
        type_index = CONFIG.failure_types.index(example.failure_type)
        expected_localization -= np.log(
            prediction.culprit_probabilities[culprit] * prediction.fault_probability
        )
        expected_classification -= np.log(
            prediction.failure_type_probabilities[culprit, type_index]
        )
    losses = compute_example_losses(network, examples)
    assert losses.localization.item() == pytest.approx(expected_localization, rel=1e-4)
    assert losses.classification.item() == pytest.approx(expected_classification, rel=1e-4)


def test_second_culprit_is_excluded_from_ranking_and_added_to_membership(fault_cases):
    config = CONFIG.model_copy(update={"format": 2})
    torch.manual_seed(0)
    network, [example] = Network(config).eval(), build_examples(fault_cases[0], config)
    group, [culprit] = example.inputs.group, np.flatnonzero(example.culprit_mask)
    second = int(np.flatnonzero(group != group[culprit])[0])
    output = network.run_inference(example.inputs)
    second_probability = output.culprit_log_probs.exp().numpy()[group == group[second]].sum()
    single_loss, double_loss = (
        compute_example_losses(
            network, [dataclasses.replace(example, second_culprit=vertex)]
        ).localization
        for vertex in (None, second)
    )
    # Changing a binary target from 0 to 1 lowers its cross-entropy by the logit.
    expected = np.log1p(-second_probability) - 0.5 * output.membership_logit[second].item()
    assert (double_loss - single_loss).item() == pytest.approx(expected, abs=1e-4)


def test_classifier_is_frozen_until_hit_rate_exceeds_theta(network, examples):
    initial_weight, history = network.classifier[0].weight.detach().clone(), []

    def record_epoch(epoch):
        history.append((epoch, torch.equal(initial_weight, network.classifier[0].weight)))

    train_network(network, examples, record_epoch, epoch_count=30, theta=0.6)
    last_frozen_epoch = next(epoch.number for epoch, _ in history if epoch.hit_rate > 0.6)
    for epoch, is_frozen in history:
        assert is_frozen == (epoch.number <= last_frozen_epoch) == (epoch.stage == FIRST_STAGE)
    losses = compute_example_losses(network, examples)
    assert losses.hit_count == len(examples)
    assert losses.classification.item() < 0.5


def test_second_stage_starts_after_half_the_epochs_if_theta_is_unreachable(network, examples):
    epochs = []
    train_network(network, examples, epochs.append, epoch_count=4, theta=1.0)
    assert [epoch.stage for epoch in epochs] == [FIRST_STAGE] * 2 + [SECOND_STAGE] * 2


@pytest.mark.parametrize(("hit_rate", "expected_epoch"), [(0.95, 1), (0.55, 5), (0.0, 10)])
def test_default_theta_decreases_to_hit_rate(network, examples, hit_rate, expected_epoch):
    task = CascadeTask(network, examples, [], epoch_count=20, theta=None)
    transition_epochs = [
        number
        for number in range(1, 21)
        if task.advance_stage(loop.EpochResult(number, 1.0, hit_rate), is_stalled=False)
    ]
    assert transition_epochs == [expected_epoch]


def test_training_stops_early_if_loss_does_not_improve(network, examples):
    epochs = []
    train_network(network, examples, epochs.append, epoch_count=200, theta=0, learning_rate=0)
    assert len(epochs) < 30
