"""Tests of the detector's inputs."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclh.pubsub import constants
from cclh.pubsub.features import resampling
from cclh.pubsub.graph import generator
from cclh.pubsub.training import synthetic_runs
from tests.support.pubsub_fixtures import simulate_snapshots

LATE, PUBLISH_DEFICIT, PUBLISH_IDLE, UNDELIVERED, LONG_UNDELIVERED, INVALID_SOURCE = range(6)


def compute_rates(edges, rows):
    return resampling.Resampler(edges, "rates", None).push_snapshots(rows)


@pytest.mark.parametrize(
    ("node", "kind", "indicator"),
    [
        (0, "crash", LATE),
        (2, "drop_loop", LATE),
        (0, "delay_loop", LATE),
        (0, "drop_publish", PUBLISH_DEFICIT),
        (1, "drop_publish", PUBLISH_IDLE),
        (1, "drop_receive", UNDELIVERED),
        (3, "crash", LONG_UNDELIVERED),
        (1, "mutate_publish", INVALID_SOURCE),
    ],
)
def test_fault_indicator_rises_first_at_faulty_node(chain, node, kind, indicator):
    batch = compute_rates(
        *simulate_snapshots(chain, [generator.generate_fault(chain, node, kind, 200)])
    )
    step, first = np.argwhere(batch.inputs[:, :, indicator] > 0.5)[0]
    assert first == node
    assert batch.times[step] >= 200


@pytest.mark.parametrize("drop_fraction", [0, 0.5])
def test_dropped_snapshots_raise_no_indicator(chain, drop_fraction):
    run = synthetic_runs.simulate_run(chain, [], 1000, 1).drop_snapshots(drop_fraction, 0)
    batch = compute_rates(run.edges, np.concatenate(list(run.read_blocks())))
    assert not batch.inputs[:, :, [LATE, PUBLISH_DEFICIT, LONG_UNDELIVERED, INVALID_SOURCE]].any()


def test_rates_are_invariant_to_time_and_counter_offsets(chain):
    edges, rows = simulate_snapshots(chain, [generator.generate_fault(chain, 0, "crash", 200)])
    later = rows.copy()
    later[
        :,
        :,
        [
            constants.LAST_EVENT_TIME,
            constants.LOOP_COUNT,
            constants.RECEIVED_COUNT,
            constants.PUBLISHED_COUNT,
        ],
    ] += 10**9
    np.testing.assert_array_equal(
        compute_rates(edges, later).inputs, compute_rates(edges, rows).inputs
    )


@given(seed=st.integers(0, 1000), boundaries=st.lists(st.integers(1, 300), max_size=5))
def test_rates_are_finite_and_independent_of_block_size(seed, boundaries):
    graph = generator.generate_graph(5, seed)
    node, kind = synthetic_runs.list_fault_targets(graph)[
        seed % len(synthetic_runs.list_fault_targets(graph))
    ]
    edges, rows = simulate_snapshots(graph, [generator.generate_fault(graph, node, kind, 50)], 100)
    resampler = resampling.Resampler(edges, "rates", None)
    batches = [
        resampler.push_snapshots(part) for part in np.split(rows, sorted(boundaries)) if len(part)
    ]
    expected = compute_rates(edges, rows)
    assert np.isfinite(expected.inputs).all()
    np.testing.assert_array_equal(
        np.concatenate([batch.inputs for batch in batches]), expected.inputs
    )
    np.testing.assert_array_equal(np.concatenate([batch.rows for batch in batches]), expected.rows)


def test_counter_inputs_are_every_nth_snapshot(chain):
    edges, rows = simulate_snapshots(chain)
    np.testing.assert_array_equal(
        resampling.Resampler(edges, "counters", 7).push_snapshots(rows).inputs, rows[6::7]
    )
