"""Tests of the shipped detector's training set."""

import pytest

from cclh.pubsub.model import detector
from cclh.pubsub.training import scoring, synthetic_runs


@pytest.fixture(scope="module")
def shipped():
    return detector.load_detector()


def test_shipped_digests_match_training_runs_without_held_out_nodes(shipped):
    digests, held_out = (
        set(),
        synthetic_runs.get_held_out_nodes(synthetic_runs.load_vehicle_graph()),
    )
    for run in map(synthetic_runs.generate_training_run, range(synthetic_runs.SHIPPED_RUN_COUNT)):
        digests.update(*scoring.compute_digests(run))
        assert not any(node in held_out for node, _ in run.injections)
    assert digests == set(shipped.description.seen)
