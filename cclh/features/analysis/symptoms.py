"""Named symptom scores per vertex, which combine the pooled statistics of all tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum, auto

import numpy as np

from cclh.api.enums import MetricFamily, TableName
from cclh.features.analysis.message_rates import Stalls, find_stalls
from cclh.features.analysis.pooling import (
    PooledSeries,
    PooledTransitions,
    Statistic,
    TransitionStatistic,
)
from cclh.features.signals.events import EventSummary
from cclh.features.signals.extraction import Signals
from cclh.hypergraph.propagation import max_over_callees
from cclh.snapshot.tables import Reason
from cclh.utils import arrays
from cclh.utils.arrays import Floats

# Guesses. They normalize each statistic to the scale of `Symptoms`.
_ADDED_LATENCY_SCALE = 2
_BREAK_SCALE = 1.5
_TERMINATION_SCALE = 2

_TERMINATION_REASONS = (
    Reason.RESTART, Reason.OOM_KILLED, Reason.EVICTED, Reason.BACK_OFF, Reason.NODE_NOT_READY,
)  # fmt: skip


class Symptom(StrEnum):
    """A change from the baseline. It is an increase unless noted. The order has no meaning."""

    CPU = auto()
    MEMORY = auto()
    DISK = auto()
    LATENCY = auto()
    ADDED_LATENCY = auto()  # in seconds, relative to the vertex with the largest increase
    ERRORS = auto()
    INBOUND_LATENCY = auto()  # measured by its callers
    INBOUND_ERRORS = auto()
    OUTBOUND_LATENCY = auto()  # measured on its calls to others
    OUTBOUND_ERRORS = auto()
    SELF_TIME = auto()  # of its spans
    INBOUND_TRANSIT_TIME = auto()
    BROKEN_TRANSITION = auto()  # a child span or a log template no longer occurs
    LOAD_INCREASE = auto()
    LOAD_DECREASE = auto()
    TERMINATED = auto()  # it crashed, restarted or stopped reporting metrics
    MEMORY_DECREASE = auto()
    EXCLUSIVE_LATENCY = auto()  # the part of its latency increase that its callees do not explain
    MIN_OUTBOUND_LATENCY = auto()  # high only if all its outbound calls are slow
    ROLLOUT = auto()  # the recency of a rollout
    STALLED = auto()  # see `Stalls`
    STARVED = auto()


@dataclass(frozen=True)
class Symptoms:
    """A score per symptom and vertex: about 0 for no change, 1 for a clear one, 3 for severe."""

    scores: Mapping[Symptom, Floats]  # each is [vertex_count]
    stalls: Stalls | None  # the details of STALLED; None if the snapshot has no topics

    def __getitem__(self, symptom: Symptom) -> Floats:
        return self.scores[symptom]

    def stack_columns(self, symptoms: Iterable[Symptom]) -> Floats:
        """Return the scores of `symptoms` as `[vertex_count, symptom_count]`."""
        return np.array([self.scores[symptom] for symptom in symptoms]).T

    def compute_max(self, *symptoms: Symptom) -> Floats:
        """Return each vertex's maximum score over `symptoms`."""
        return arrays.compute_maximum([self.scores[symptom] for symptom in symptoms])


def extract_symptoms(
    signals: Signals,
    onset_bin: int,
    pooled_series: Mapping[str, PooledSeries],
    pooled_transitions: Mapping[str, PooledTransitions],
    event_summary: EventSummary,
) -> Symptoms:
    """Score every `Symptom`. The two mappings are keyed by table name, as in `Analysis`."""
    metrics, spans, logs = (
        pooled_series[table] for table in (TableName.METRICS, TableName.SPANS, TableName.LOGS)
    )

    def score_exclusive_latency(pooled: PooledSeries, channel: str) -> Floats:
        local, inbound, outbound = (
            pooled.get_statistic(channel + suffix, Statistic.INCREASE_OVER_MAX)
            for suffix in ("", " in", " out")
        )
        added = np.maximum(local, inbound)
        inherited = np.maximum(outbound, max_over_callees(added, signals.graph))
        latency = np.maximum(
            _score_increase(pooled, channel), _score_increase(pooled, f"{channel} in")
        )
        score: Floats = latency * np.sqrt(np.maximum(added - inherited, 0))
        return score

    def score_latency(suffix: str) -> list[Floats]:
        return [
            _score_increase(metrics, f"latency{suffix}"),
            _score_increase(spans, f"duration{suffix}"),
        ]

    def score_errors(suffix: str) -> list[Floats]:
        return [
            _score_increase(metrics, f"errors{suffix}"),
            _score_increase(spans, f"error share{suffix}"),
        ]

    has_new_error_lines = logs.get_statistic("share of error lines", Statistic.RECENT_Z) > 0
    components = {
        Symptom.CPU: [_score_increase(metrics, MetricFamily.CPU)],
        Symptom.MEMORY: [_score_increase(metrics, MetricFamily.MEMORY)],
        Symptom.DISK: [_score_increase(metrics, MetricFamily.DISK)],
        Symptom.LATENCY: score_latency(""),
        Symptom.ADDED_LATENCY: [
            _ADDED_LATENCY_SCALE
            * metrics.get_statistic(MetricFamily.LATENCY, Statistic.INCREASE_OVER_MAX),
            _ADDED_LATENCY_SCALE * spans.get_statistic("duration", Statistic.INCREASE_OVER_MAX),
        ],
        Symptom.ERRORS: [
            *score_errors(""),
            _score_increase(logs, "share of error lines") * has_new_error_lines,
        ],
        Symptom.INBOUND_LATENCY: score_latency(" in"),
        Symptom.INBOUND_ERRORS: score_errors(" in"),
        Symptom.OUTBOUND_LATENCY: score_latency(" out"),
        Symptom.OUTBOUND_ERRORS: score_errors(" out"),
        Symptom.SELF_TIME: [_score_increase(spans, "self time")],
        Symptom.INBOUND_TRANSIT_TIME: [_score_increase(spans, "transit time in")],
        Symptom.BROKEN_TRANSITION: [
            _BREAK_SCALE * pooled_transitions[table][TransitionStatistic.BREAK_SCORE]
            for table in (TableName.SPANS, TableName.LOGS)
        ],
        Symptom.LOAD_INCREASE: [_score_increase(metrics, MetricFamily.TRAFFIC)],
        Symptom.LOAD_DECREASE: [
            _score_decrease(metrics, name) for name in (MetricFamily.TRAFFIC, MetricFamily.CPU)
        ],
        Symptom.TERMINATED: [
            metrics.get_statistic(MetricFamily.MEMORY, Statistic.MISSING_FRACTION),
            _score_increase(metrics, MetricFamily.LIFECYCLE),
            _TERMINATION_SCALE * event_summary.get_recency(*_TERMINATION_REASONS),
        ],
        Symptom.MEMORY_DECREASE: [_score_decrease(metrics, MetricFamily.MEMORY)],
        Symptom.EXCLUSIVE_LATENCY: [
            score_exclusive_latency(metrics, MetricFamily.LATENCY),
            score_exclusive_latency(spans, "duration"),
        ],
        Symptom.MIN_OUTBOUND_LATENCY: [
            np.maximum(metrics.get_statistic("latency out", Statistic.MIN_Z), 0),
            np.maximum(spans.get_statistic("transit time out", Statistic.MIN_Z), 0),
        ],
        Symptom.ROLLOUT: [event_summary.get_recency(Reason.ROLLOUT)],
    }
    scores = {symptom: arrays.compute_maximum(values) for symptom, values in components.items()}
    stalls = None
    if topics := signals.graph.topics:
        disturbance = np.maximum(scores[Symptom.LOAD_DECREASE], scores[Symptom.ERRORS])
        stalls = find_stalls(signals, topics, onset_bin, disturbance)
    zeros = np.zeros(len(signals.graph.vertices))
    scores[Symptom.STALLED] = stalls.stalled if stalls else zeros
    scores[Symptom.STARVED] = stalls.starved if stalls else zeros
    return Symptoms(scores, stalls)


def compute_user_impact(symptoms: Symptoms) -> Floats:
    """Return each vertex's maximum latency or error score, on itself or its outbound calls."""
    return symptoms.compute_max(
        Symptom.LATENCY, Symptom.ERRORS, Symptom.OUTBOUND_LATENCY, Symptom.OUTBOUND_ERRORS
    )


def _score_increase(pooled: PooledSeries, channel: str) -> Floats:
    """Return the geometric mean of the significance and the size of the increase in `channel`."""
    z = pooled.get_statistic(channel, Statistic.Z_INCREASE)
    return np.sqrt(z * pooled.get_statistic(channel, Statistic.SHIFT_INCREASE))


def _score_decrease(pooled: PooledSeries, channel: str) -> Floats:
    z = pooled.get_statistic(channel, Statistic.Z_DECREASE)
    return np.sqrt(z * pooled.get_statistic(channel, Statistic.SHIFT_DECREASE))
