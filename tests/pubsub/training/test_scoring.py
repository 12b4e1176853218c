"""Tests of scoring a detector's predictions."""

import numpy as np
import pytest

from cclh.evaluation import metrics
from cclh.pubsub.features import runs
from cclh.pubsub.model import detector
from cclh.pubsub.training import scoring


@pytest.fixture(scope="module")
def shipped():
    return detector.load_detector()


def test_accumulator_scores_every_snapshot(shipped):
    run = runs.Run("run", ("a", "b"), np.zeros((2, 0), int), list, (runs.Injection(1, 20),))
    accumulator = scoring.ScoreAccumulator(run)

    def add_block(times, row, root_causes):
        fields = (np.array([row]), np.array([row * 10]), np.ones((1, 2)), np.array([root_causes]))
        accumulator.add_predictions(np.array(times), detector.Predictions(*fields))

    add_block([0, 10, 20], 1, [True, False])
    add_block([30, 40, 50], 4, [False, True])
    result = accumulator.build_result(shipped)
    assert result.confusion == metrics.ConfusionMatrix(
        true_positives=2, false_positives=3, false_negatives=2, true_negatives=5
    )
    assert result.delays == {"b": 20}
    assert scoring.summarize_results([result]).false_alarms == 1
