"""Blends the network's output with the rule, which needs no training.

A network trained only on simulated systems can be confident in a suspect with no symptom when a
real system is out of distribution. The rule is less accurate where the network has been trained,
but fails on other cases.
"""

import math
from collections.abc import Sequence

import numpy as np

from cclh.api.enums import BAD_RELEASE
from cclh.api.findings import Finding, Impact
from cclh.features.analysis.pipeline import Analysis
from cclh.features.inputs.default_preset import get_rule_score
from cclh.model.config import ModelConfig
from cclh.snapshot.tables import Reason
from cclh.utils.arrays import Bools, Floats

# All of these are tuned on the tuning part of the public data sets, and on recordings in the lab.
# The network is fully trusted if it leaves other workloads the first probability, and not at all if
# it leaves the second. A host's usage also rises with the pods of other namespaces.
_REMAINDERS, _HOST_REMAINDERS = (0.005, 0.05), (0.0025, 0.005)
# The probability that is added to each workload's, and the score that is added to the rule's.
_PROBABILITY_FLOOR, _SCORE_FLOOR = 0.03, 0.05
# The exponent of the rule's score per unit of rule weight, with and without trust in the network.
_TRUSTED_EXPONENT, _UNTRUSTED_EXPONENT = 0.5, 2.5
# The prior odds of a running host, which fails less often than its pods do.
_NODE_ODDS = 0.03
_MIN_TERMINATION_SCORE = 1.0
# The fault logit gains this much per unit of significance, which is clipped to the range.
_SIGNIFICANCE_WEIGHT, _SIGNIFICANCE_RANGE = 5.0, (-1.0, 1.0)
_FAULT_BIAS = -2.0
# A given symptom that the telemetry confirms is evidence of its own, for its dependencies.
_SYMPTOM_BONUS = 0.4

_TERMINATION_REASONS = (Reason.DELETED, Reason.RESTART, Reason.OOM_KILLED)


def blend_culprit_probabilities(
    log_probs: Floats,
    type_probabilities: Floats,
    analysis: Analysis,
    config: ModelConfig,
    findings: Sequence[Finding] = (),
) -> Floats:
    """Return P(vertex is the culprit | fault) from the network's `log_probs` and the rule score.

    The odds of each workload are multiplied by exp(`config.rule_weight` * score). For a model of
    format 2 that has seen no cluster, they are a product of experts instead, in which the rule
    counts more the less the network is trusted. The ratios between a workload's pods do not change.
    """
    log_odds, vertices = log_probs.astype(float), analysis.vertices
    if config.rule_weight:
        score = get_rule_score(analysis, config.format)[vertices.group]
        if config.format == 1 or config.local_names:
            log_odds += config.rule_weight * score
        else:
            probabilities = np.exp(log_odds)
            totals = np.bincount(vertices.group, probabilities, len(vertices))[vertices.group]
            is_host = _flag_running_hosts(analysis)
            distrust = _compute_distrust(
                totals, is_host, probabilities @ type_probabilities, config
            )
            if any(finding.impact > Impact.NONE for finding in findings):
                distrust = 0.0  # the rule does not read findings
            exponent = np.interp(distrust, (0, 1), (_TRUSTED_EXPONENT, _UNTRUSTED_EXPONENT))
            log_odds += np.log1p(distrust * _PROBABILITY_FLOOR / totals.clip(np.finfo(float).tiny))
            log_odds += config.rule_weight * exponent * np.log(score.clip(0) + _SCORE_FLOOR)
            log_odds += distrust * np.log(_NODE_ODDS) * is_host
    odds = np.exp(log_odds - log_odds.max())
    blended: Floats = odds / odds.sum()
    return blended


def _compute_distrust(
    totals: Floats, is_host: Bools, type_totals: Floats, config: ModelConfig
) -> float:
    """Return 0 if the network is fully trusted, and 1 if the rule gets its full weight."""
    trusted, untrusted = _HOST_REMAINDERS if is_host[totals.argmax()] else _REMAINDERS
    remainder = np.clip(1 - totals.max(), trusted, untrusted)
    uncertainty = np.log(remainder / trusted) / np.log(untrusted / trusted)
    # The rule does not compare revisions, so it cannot tell a bad release from a harmless one.
    probabilities = dict(zip(config.failure_types, type_totals, strict=False))
    return float(uncertainty * np.clip(1 - probabilities.get(BAD_RELEASE, 0.0), 0, 1))


def blend_fault_probability(
    logit: float, log_probs: Floats, analysis: Analysis, config: ModelConfig
) -> float:
    """Return P(fault) from the network's `logit` and the highest significance of any vertex.

    `log_probs` is the network's ranking. The part of it that is on hosts has their prior odds.
    """
    if config.format > 1 and config.rule_weight and analysis.has_baseline:
        assessment = analysis.assessment
        attribution, significance = assessment.attribution, assessment.significance
        if attribution.is_given:
            is_dependency = np.isfinite(attribution.distance)
            significance = significance + _SYMPTOM_BONUS * attribution.confirmation * is_dependency
        shift = _FAULT_BIAS + _SIGNIFICANCE_WEIGHT * float(
            np.clip(significance.max(), *_SIGNIFICANCE_RANGE)
        )
        # A recorded termination is not noise, so it needs no significance.
        counts = analysis.event_summary.count_failure_events(*_TERMINATION_REASONS)
        suspect = int(log_probs.argmax())
        if counts[suspect] and not assessment.is_removed[suspect]:
            shift = max(shift, 0.0)
        is_host = _flag_running_hosts(analysis)
        logit += shift + math.log1p((_NODE_ODDS - 1) * float(np.exp(log_probs[is_host]).sum()))
    return float(np.exp(-np.logaddexp(0, -logit)))


def _flag_running_hosts(analysis: Analysis) -> Bools:
    """Return a mask of the nodes that host pods and have not failed outright."""
    vertices = analysis.vertices
    placements = zip(vertices.names, vertices.hosts, strict=True)
    hosts = {host for name, host in placements if host != name}
    is_running: Bools = analysis.assessment.terminated < _MIN_TERMINATION_SCORE
    return is_running & np.array([name in hosts for name in vertices.names])
