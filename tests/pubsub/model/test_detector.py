"""Tests of streaming detection with the shipped detector."""

import numpy as np
import pytest

from cclh.pubsub.graph import generator
from cclh.pubsub.model import detector
from cclh.pubsub.training import scoring, synthetic_runs


@pytest.fixture(scope="module")
def shipped():
    return detector.load_detector()


@pytest.mark.parametrize("drop_fraction", [0, 0.3])
@pytest.mark.parametrize("kind", generator.FAULT_KINDS)
def test_shipped_detector_reports_only_root_cause(shipped, chain, kind, drop_fraction):
    node = 0 if "loop" in kind else 1
    run = synthetic_runs.simulate_run(
        chain, [generator.generate_fault(chain, node, kind, 300)], 800, 5
    )
    result = scoring.evaluate_run(shipped, run.drop_snapshots(drop_fraction, 0))
    assert [(alarm.node, alarm.true) for alarm in result.alarms] == [(run.names[node], True)]
    assert result.delays[run.names[node]] <= 50
    assert result.category is scoring.EvaluationCategory.UNSEEN_GRAPH


def test_shipped_detector_reports_both_faults(shipped, chain):
    faults = [
        generator.generate_fault(chain, 0, "crash", 200),
        generator.generate_fault(chain, 4, "drop_loop", 400),
    ]
    result = scoring.evaluate_run(shipped, synthetic_runs.simulate_run(chain, faults, 600, 5))
    assert [alarm.node for alarm in result.alarms] == ["source", "beacon"]


def test_shipped_detector_raises_no_alarm_on_healthy_vehicle(shipped):
    assert (
        scoring.evaluate_run(
            shipped, synthetic_runs.simulate_run(synthetic_runs.load_vehicle_graph(), [], 1000, 5)
        ).alarms
        == []
    )


def test_strict_detector_requires_fault_indicator(chain):
    biased_detector = detector.load_detector()
    biased_detector.network.head.bias.data[1] = 1000
    run = synthetic_runs.simulate_run(chain, [], 100, 5)
    rows = next(run.read_blocks())
    assert (
        not detector.StreamingDetector(biased_detector, 5, run.edges)
        .push_snapshots(rows)
        .root_cause_mask.any()
    )
    assert (
        detector.StreamingDetector(biased_detector, 5, run.edges, strict=False)
        .push_snapshots(rows)
        .root_cause_mask.all()
    )


def test_predictions_do_not_depend_on_block_size(shipped, chain):
    run = synthetic_runs.simulate_run(
        chain, [generator.generate_fault(chain, 0, "crash", 100)], 200, 5
    )
    rows = np.concatenate(list(run.read_blocks()))
    batched = detector.StreamingDetector(shipped, 5, run.edges).push_snapshots(rows)
    streaming_detector = detector.StreamingDetector(shipped, 5, run.edges)
    incremental = [streaming_detector.push_snapshots(row[None]) for row in rows]
    assert batched.root_cause_mask.any()
    np.testing.assert_array_equal(
        np.concatenate([predictions.root_cause_mask for predictions in incremental]),
        batched.root_cause_mask,
    )


@pytest.mark.parametrize(
    ("probabilities", "root_causes"),
    [
        ([[0.8, 0.05, 0.05]], []),
        ([[0.5, 0.45, 0]], [0]),
        ([[0.95, 0, 0], [0, 0, 0]], [0]),
        ([[0.5, 0.45, 0], [0.45, 0.5, 0]], [0]),
        ([[0.5, 0.45, 0], [0.1, 0.85, 0]], [1]),
        ([[0.99, 0, 0], [0.99, 0.9, 0.99]], [0, 2]),
    ],
)
def test_select_root_causes_applies_thresholds(shipped, probabilities, root_causes):
    streaming_detector = detector.StreamingDetector(shipped, 3, np.zeros((2, 0), np.int64))
    *_, last = (streaming_detector._select_root_causes(np.array(step)) for step in probabilities)
    assert np.flatnonzero(last).tolist() == root_causes
