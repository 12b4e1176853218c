"""Says whether a vertex's anomalies exceed what a healthy snapshot of the same size shows."""

import numpy as np

from cclh.features.analysis.anomalies import RESOURCES, Anomalies, AnomalyStatistic, Category
from cclh.features.analysis.symptoms import Symptom, Symptoms
from cclh.utils.arrays import Floats

# All of these are tuned on the healthy and the faulty data sets.
# The threshold grows with the log of the number of series, like the maximum of random samples.
_BASE_THRESHOLD, _THRESHOLD_PER_LOG_SERIES = 0.8, 0.17
_SECOND_TERM_WEIGHT = 0.25
_LOCAL_WEIGHTS = {Category.CPU: 1.0, Category.MEMORY: 0.85, Category.DISK: 0.7}
_OTHER_WEIGHTS = {
    Category.NETWORK: 0.5,
    Category.OTHER: 0.7,
    Category.LATENCY: 0.8,
    Category.INBOUND_LATENCY: 0.8,
    Category.SELF_TIME: 0.7,
    Category.INBOUND_TRANSIT_TIME: 0.8,
    Category.ERRORS: 1.0,
    Category.INBOUND_ERRORS: 1.0,
    Category.LOG_ERRORS: 1.0,
}
_PULSE_WEIGHT, _RAMP_WEIGHT, _HISTORY_WEIGHT = 0.68, 0.8, 0.8
_BROKEN_TRANSITION_WEIGHT = 1.0


def compute_significance(
    anomalies: Anomalies, symptoms: Symptoms, terminated: Floats, counts_pulses: bool
) -> tuple[Floats, Floats]:
    """Return each vertex's strength minus the threshold; above 0, it is unlikely to be noise.

    The second result counts only resources and crashes, which calls do not pass on.
    """

    def weigh_categories(weights: dict[Category, float]) -> Floats:
        sustained = anomalies.stack_columns(tuple(weights), (AnomalyStatistic.SUSTAINED,))
        return sustained * list(weights.values())

    get_statistic = anomalies.get_statistic
    resources = np.maximum.reduce(
        [
            weigh_categories(_LOCAL_WEIGHTS).max(axis=1),
            _PULSE_WEIGHT * counts_pulses * get_statistic(AnomalyStatistic.PULSE, *RESOURCES),
            _RAMP_WEIGHT * get_statistic(AnomalyStatistic.RAMP, Category.MEMORY, Category.LATENCY),
        ]
    )
    local = np.maximum(resources, terminated)
    terms = np.column_stack(
        [
            local,
            weigh_categories(_OTHER_WEIGHTS),
            get_statistic(AnomalyStatistic.DECREASE, Category.TRAFFIC),
            _HISTORY_WEIGHT
            * get_statistic(AnomalyStatistic.BEYOND_HISTORY, Category.LATENCY, Category.ERRORS),
            _BROKEN_TRANSITION_WEIGHT * symptoms[Symptom.BROKEN_TRANSITION],
            symptoms[Symptom.STALLED],
        ]
    )
    *_, second, first = np.sort(terms, axis=1).T
    threshold = _BASE_THRESHOLD + _THRESHOLD_PER_LOG_SERIES * np.log1p(anomalies.series_count)
    return first + _SECOND_TERM_WEIGHT * second - threshold, local - threshold
