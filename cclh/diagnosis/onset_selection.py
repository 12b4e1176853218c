"""Lets the model choose between onsets that fit the telemetry about equally well."""

from dataclasses import replace

import numpy as np

from cclh.features.analysis.onset import list_alternative_bins
from cclh.features.analysis.pipeline import Analysis, analyze_at_bin
from cclh.model.predictor import Model, Prediction

# Tuned on the public data sets: another onset replaces the best-fitting one only if it makes the
# first suspect this much more probable. A lower margin only added false alarms.
_MIN_PROBABILITY_GAIN = 0.9


def select_onset_candidate(analysis: Analysis, model: Model) -> tuple[Analysis, Prediction | None]:
    """Return `analysis`, or the analysis at an onset at which `model` finds a clearer culprit.

    The second result is its prediction without findings, or None if the onset needed none.
    """

    def score_prediction(prediction: Prediction) -> float:
        totals = np.bincount(analysis.vertices.group, prediction.culprit_probabilities)
        return prediction.fault_probability * float(totals.max())

    signals, scores = analysis.signals, analysis.onset_scores
    bins = list_alternative_bins(signals, scores, analysis.onset_bin)
    if not (bins and analysis.has_baseline):
        return analysis, None
    selected = analysis, model.predict(analysis)
    required_score = score_prediction(selected[1]) + _MIN_PROBABILITY_GAIN
    for onset_bin in bins:
        if required_score >= 1:  # no probability can exceed it
            break
        candidate = replace(
            analyze_at_bin(signals, scores, onset_bin), excluded_outage=analysis.excluded_outage
        )
        prediction = model.predict(candidate)
        if (score := score_prediction(prediction)) > required_score:
            selected, required_score = (candidate, prediction), score
    return selected
