"""Attributes invalid values to publishers. Features show only the receiver, and not the topic."""

import numpy as np

from cclh.pubsub.features.edge_aggregation import EdgeAggregator
from cclh.pubsub.features.runs import BoolArray, FloatArray, IntArray

SCORE_COUNT = 6

# The constants in this module are guesses. These two are decay times in steps: recency lasts about
# one message latency, and evidence lasts longer.
_RECENCY_STEPS, _EVIDENCE_STEPS = 2, 20
# Invalid input once in this many steps, or more often, is treated as normal for a node.
_CHRONIC_INTERVAL_STEPS = 20
# Forwarding an invalid value is much more likely than originating one at the same time.
_FORWARDING_WEIGHT = 10
# Evidence below this level is treated as absent.
_MIN_EVIDENCE = 0.001
# Most messages have a delay, so one published at the time of receipt is a less likely source.
_ZERO_DELAY_WEIGHT = 0.4
# Added to the weights, so that their ratios and logarithms are finite.
_MIN_TIMING_WEIGHT, _MIN_EDGE_WEIGHT = 1e-3, 1e-6
# Limits in nats: on the counterevidence of one step, and on an edge's total penalty.
_MAX_STEP_COUNTEREVIDENCE, _MAX_PENALTY = 3, 20
# Counts may differ by the message in flight. Each further _MESSAGES_PER_NAT add 1 to the penalty.
_COUNT_TOLERANCE, _MESSAGES_PER_NAT = 1, 2
# Mismatch and counterevidence are divided by this before tanh maps them to [0, 1).
_SATURATION_SCALE = 3


class InvalidValueAttributor:
    """Scores each publisher as the source of invalid values.

    The score rises with the number of its subscribers that receive invalid input, the recency of
    its last publication, invalid input of its own, and the match between its publication count and
    their invalid count.
    """

    def __init__(self, edges: EdgeAggregator, step_duration: int) -> None:
        self._edges, self._step_duration = edges, step_duration
        self._step_count = 0
        self._invalid_step_counts = np.zeros(edges.node_count)
        self._recency = np.zeros(edges.node_count)
        self._evidence = np.zeros(edges.node_count)
        self._counterevidence = np.zeros(len(edges.publisher))
        self._count_difference = np.zeros(len(edges.publisher))

    def update_scores(
        self, invalid: BoolArray, publish_age: IntArray, sent: FloatArray, elapsed: int
    ) -> tuple[FloatArray, FloatArray]:
        """Process one step. `invalid` and `publish_age` are [snapshots, nodes].

        Return the novelty of each node's invalid input, in [0, 1], and [nodes, SCORE_COUNT]
        attribution scores. The first score combines all evidence.
        """
        edges, elapsed_steps = self._edges, elapsed / self._step_duration
        publisher, subscriber = edges.publisher, edges.subscriber
        received_invalid: BoolArray = np.asarray(invalid.any(axis=0))
        self._step_count += 1
        novelty = np.where(
            received_invalid,
            np.exp(-_CHRONIC_INTERVAL_STEPS * self._invalid_step_counts / self._step_count),
            0.0,
        )
        self._invalid_step_counts += received_invalid
        self._recency = np.maximum(
            self._recency * np.exp(-elapsed_steps / _RECENCY_STEPS), received_invalid
        )
        self._evidence = np.maximum(
            self._evidence * np.exp(-elapsed_steps / _EVIDENCE_STEPS), novelty
        )
        if self._evidence.max() < _MIN_EVIDENCE:
            return novelty, np.zeros((edges.node_count, SCORE_COUNT))

        edge_publish_age = publish_age[invalid.argmax(axis=0)[subscriber], publisher]
        timing_weight = (
            np.where(
                edge_publish_age,
                np.exp(-edge_publish_age / self._step_duration / _RECENCY_STEPS),
                _ZERO_DELAY_WEIGHT,
            )
            + _MIN_TIMING_WEIGHT
        )
        affected_fraction = edges.average_outgoing(self._recency[subscriber])
        # Prefer one publisher that explains several invalid inputs to one publisher for each.
        fan_out_weight = np.maximum(affected_fraction * edges.out_degree, 1) ** 2
        forwarding_weight = 1 + _FORWARDING_WEIGHT * self._recency
        publisher_weight = affected_fraction**2 * fan_out_weight * forwarding_weight
        edge_weight = timing_weight * publisher_weight[publisher] + _MIN_EDGE_WEIGHT

        decay = np.exp(-elapsed_steps / _EVIDENCE_STEPS)
        log_ratio = np.log(edges.max_incoming(edge_weight)[subscriber] / edge_weight)
        step_counterevidence = received_invalid[subscriber] * np.minimum(
            log_ratio, _MAX_STEP_COUNTEREVIDENCE
        )
        self._counterevidence = self._counterevidence * decay + step_counterevidence
        count_difference = sent[publisher] - invalid.sum(axis=0)[subscriber]
        self._count_difference = (
            self._count_difference * decay + self._recency[subscriber] * count_difference
        )
        mismatch = np.maximum(np.abs(self._count_difference) - _COUNT_TOLERANCE, 0)

        penalty = np.minimum(self._counterevidence + mismatch / _MESSAGES_PER_NAT, _MAX_PENALTY)
        likelihood = edges.normalize_incoming(np.exp(-penalty))
        evidence, edge_novelty = self._evidence[subscriber], novelty[subscriber]
        scores = (
            evidence * likelihood,
            evidence,
            evidence * np.tanh(mismatch / _SATURATION_SCALE),
            evidence * np.tanh(self._counterevidence / _SATURATION_SCALE),
            edge_novelty * edges.normalize_incoming(edge_weight),
            edge_novelty * timing_weight,
        )
        return novelty, np.column_stack([edges.average_outgoing(score) for score in scores])
