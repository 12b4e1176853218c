"""Tests of the default training recipe and that of the CS224W article."""

import numpy as np
import pytest
import torch

from cclh.pubsub.training import article_recipe, default_recipe
from cclh.training import loop
from tests.support.pubsub_networks import EDGES, make_network


def make_example(node, steps=40, onset=30):
    fault_mask = np.zeros((steps, 3), bool)
    fault_mask[onset:, node] = True
    return default_recipe.Example(
        np.repeat(fault_mask[:, :, None], 3, 2).astype("f"), EDGES.numpy(), fault_mask
    )


def test_class_weights_match_article_example():
    weights = article_recipe.compute_class_weights([make_example(0, 9367, 9367 - 2368)])
    assert weights == pytest.approx((1, 15.6472), abs=1e-4)


def test_article_recipe_updates_only_on_errors():
    model, run = make_network("article", gru="none"), make_example(0)
    with torch.no_grad():
        model.head.bias[:] = torch.tensor([9.0, -9.0])
    task = article_recipe._SnapshotTask(model, [run])
    assert [task([(run, step)]).should_update for step in (29, 30)] == [False, True]


@pytest.mark.parametrize(
    ("epoch", "recall", "best", "stops"),
    [(1, 0.5, None, False), (2, 0.77, 0.8, False), (2, 0.75, 0.8, True), (8, 0.8, 0.8, True)],
)
def test_article_stopping_threshold_rises_per_epoch(epoch, recall, best, stops):
    task = article_recipe._SnapshotTask(make_network("article"), [make_example(0)])
    assert task.should_stop(loop.EpochResult(epoch, 0, 0), -recall, best and -best) == stops


@pytest.mark.parametrize("gru", ["none", "before", "after"])
def test_fit_windows_learns_synthetic_stream(gru):
    model = make_network(gru=gru)
    default_recipe.fit_windows(
        model, [make_example(0), make_example(1, 70, 20)], epochs=3, learning_rate=0.03
    )
    held_out = make_example(2)
    logits, _ = model(torch.from_numpy(held_out.inputs), EDGES)
    np.testing.assert_array_equal(logits.argmax(2), held_out.fault_mask)
