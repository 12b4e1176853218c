"""Operating system metrics of unknown meaning, each of which follows one quantity of its pod."""

from typing import Final

import numpy as np

from cclh.api.enums import MetricFamily
from cclh.simulator.fault_propagation import FaultPropagation
from cclh.simulator.metrics.sampling import MetricSampler, SeriesLabels
from cclh.simulator.state import Effect
from cclh.utils.arrays import Floats


class _Metric:
    """A system metric. The noise is tuned on healthy-smd, and the rest are guesses."""

    FAMILY_WEIGHTS: Final = {
        MetricFamily.CPU: 2,
        MetricFamily.MEMORY: 2,
        MetricFamily.DISK: 3,
        MetricFamily.NETWORK: 7,
        MetricFamily.OTHER: 3,
    }
    # Arguments of `add_noise`: low and high log sigma, and spike fraction.
    NOISE: Final = {
        MetricFamily.CPU: (0.04, 0.4, 0.02),
        MetricFamily.MEMORY: (0.0005, 0.01, 0.0),
        MetricFamily.DISK: (0.1, 0.8, 0.1),
        MetricFamily.NETWORK: (0.02, 0.3, 0.02),
        MetricFamily.OTHER: (0.005, 0.5, 0.02),
    }
    UNCLASSIFIED_FRACTIONS = (0, 0, 0.5, 1)  # of the metrics, exported as family `other`
    ELASTICITY = (0.2, 1.2)
    ZERO_PROBABILITY = 0.18
    SPARSE_PROBABILITY = 0.12
    SPARSE_FRACTION = (0.01, 0.3)
    DISK_RATE = 1e6
    LOSS_FACTOR = 20


class _Anomaly:
    """The shift of the metrics that a fault or a task affects. Guesses."""

    METRIC_FRACTION = (0.05, 0.6)
    LOG_FACTOR = (0.25, 3)
    FALL_PROBABILITIES = (0, 0.15, 0.8)


def add_system_metrics(
    propagation: FaultPropagation, sampler: MetricSampler, scraped: Floats
) -> None:
    """Add `system_metric_count` metrics for each scheduled pod."""
    state, rng, effects = propagation.state, sampler.rng, propagation.effects
    rows = np.flatnonzero(propagation.node < state.system.node_count)
    labels: SeriesLabels = [(state.get_pod_name(state.pods[row]), None) for row in rows]
    relative_values = {
        MetricFamily.CPU: propagation.cores / propagation.get_workload_attribute("cores"),
        MetricFamily.MEMORY: 1
        + effects[Effect.MEGABYTES] / propagation.get_workload_attribute("megabytes"),
        MetricFamily.DISK: 1 + effects[Effect.DISK] / _Metric.DISK_RATE,
        MetricFamily.NETWORK: propagation.relative_load,
        MetricFamily.OTHER: 1 + _Metric.LOSS_FACTOR * propagation.packet_loss,
    }
    drivers = {
        family: sampler.sample_mean(np.maximum(values[rows], 0))
        for family, values in relative_values.items()
    }
    presence = sampler.sample_instant(scraped[rows])
    anomaly, column_shape = sampler.sample_mean(effects[Effect.ANOMALY][rows]), (len(rows), 1)
    anomaly = np.minimum(anomaly, 1) * rng.sample_log_uniform(*_Anomaly.LOG_FACTOR)
    affected_fraction = rng.sample_log_uniform(*_Anomaly.METRIC_FRACTION)
    fall_probability = rng.sample_item(_Anomaly.FALL_PROBABILITIES)
    unclassified_fraction = rng.sample_item(_Metric.UNCLASSIFIED_FRACTIONS)
    for index in range(state.profile.system_metric_count):
        family = rng.sample_weighted(_Metric.FAMILY_WEIGHTS)
        values = sampler.add_noise(
            drivers[family] ** rng.uniform(*_Metric.ELASTICITY), *_Metric.NOISE[family]
        )
        shift = anomaly * rng.random(column_shape) * rng.sample_bernoulli(affected_fraction)
        values *= np.exp(-shift if rng.sample_bernoulli(fall_probability) else shift)
        # Error counters are zero, always or between rare events.
        if rng.sample_bernoulli(_Metric.ZERO_PROBABILITY):
            values = shift
        elif rng.sample_bernoulli(_Metric.SPARSE_PROBABILITY):
            event_fraction = rng.sample_log_uniform(*_Metric.SPARSE_FRACTION)
            values *= rng.random(values.shape) < event_fraction + shift
        if rng.sample_bernoulli(unclassified_fraction):
            family = MetricFamily.OTHER
        sampler.add_series(family, f"system {index}", labels, values, presence)
