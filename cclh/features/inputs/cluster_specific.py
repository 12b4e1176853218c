"""Cluster-specific network inputs, identified by the names in a cluster's telemetry.

Model files store the feature names in `local_names`, so their format must not change: `on REASON`,
`peer REASON`, `is WORKLOAD`, `rose METRIC`, `fell METRIC`, `log rose TEMPLATE`,
`log fell TEMPLATE`, `word PREFIX WORD` and `BIAS_NAMES`.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from cclh.api.enums import TableName
from cclh.features.analysis.pipeline import Analysis
from cclh.features.analysis.pooling import apply_signed_log
from cclh.features.inputs.default_preset import EVENT_REASONS
from cclh.features.inputs.schema import SparseFeatures
from cclh.hypergraph.vertices import NULL_VERTEX
from cclh.utils import arrays
from cclh.utils.arrays import Ints

# All of these are guesses.
MAX_NAMES = 4096
_MAX_NAME_LENGTH = 200
# A feature that occurs in fewer training cases would only overfit them.
_MIN_CASE_COUNT = 2
# A series with a lower absolute z-score gives no feature.
_MIN_Z = 0.3
_MAX_METRIC_VALUE = 2
# A template gives a feature if its rate changed by this factor, and by more than Poisson noise.
_MIN_RATE_RATIO, _MIN_POISSON_Z = 2.0, 1.5
_MAX_TEMPLATE_FEATURES = 500  # per case; bounds time

# Every vertex has one of these. They differ so that training on events alone does not shift the
# failure types of snapshots with telemetry.
BIAS_NAMES = _TELEMETRY_BIAS, _EVENT_BIAS = "bias", "bias without baseline"
_WORKLOAD_PREFIX = "is "
# cclh 0.2 had no such features. They are listed last, so that its checkpoints are a prefix.
_NEWER_PREFIXES = (*BIAS_NAMES, "log ", "word ")
_WORD_PATTERN = re.compile(r"[^\W_]+")


def build_cluster_features(analysis: Analysis) -> SparseFeatures:
    """Return the features of the events, metrics and log templates of `analysis`."""
    vertices, parts = analysis.vertices, [_build_metric_features(analysis)]
    event_groups = _list_event_reasons(analysis)
    for prefix, (vertex, texts) in (event_groups | _list_changed_templates(analysis)).items():
        names = [f"{prefix} {text}" for text in texts]
        parts += [
            SparseFeatures(vertex, names, np.ones(len(names))),
            _build_word_features(prefix, vertex, texts),
        ]
    indicators = [[_TELEMETRY_BIAS if analysis.has_baseline else _EVENT_BIAS] * len(vertices)]
    # Without a baseline, the network needs a workload's name to learn which events are normal.
    if event_groups and not analysis.has_baseline:
        workloads = map(vertices.get_workload_name, range(len(vertices)))
        indicators.append([_WORKLOAD_PREFIX + name for name in workloads])
    parts += [SparseFeatures(np.arange(len(x)), x, np.ones(len(x))) for x in indicators]
    return SparseFeatures(
        np.concatenate([part.vertex for part in parts]),
        [name[:_MAX_NAME_LENGTH] for part in parts for name in part.names],
        np.concatenate([part.value for part in parts]).astype(np.float32),
    )


def is_indicator(name: str) -> bool:
    """Return whether the feature `name` identifies vertices, instead of describing a failure."""
    return name in BIAS_NAMES or name.startswith(_WORKLOAD_PREFIX)


def is_newer_feature(name: str) -> bool:
    """Return whether cclh 0.2 could not have learned the feature `name`."""
    return name.startswith(_NEWER_PREFIXES)


def extend_feature_names(
    cases: Iterable[SparseFeatures], existing_names: Sequence[str]
) -> tuple[str, ...]:
    """Return `existing_names`, then the most frequent new names in `cases`, up to `MAX_NAMES`."""
    counts = Counter(name for case in cases for name in set(case.names).difference(existing_names))
    by_frequency = sorted(counts, key=lambda name: (-counts[name], name))
    new_names = (name for name in by_frequency if counts[name] >= _MIN_CASE_COUNT)
    selected = list(itertools.islice(new_names, MAX_NAMES - len(existing_names)))
    if not existing_names and set(selected) <= set(BIAS_NAMES):  # the network has its own biases
        return ()
    return (*existing_names, *sorted(selected, key=is_newer_feature))


def _list_event_reasons(analysis: Analysis) -> dict[str, tuple[Ints, list[str]]]:
    """Return by prefix the (vertices, reasons) after the onset, except for `EVENT_REASONS`."""
    events, vertices = analysis.signals.events, analysis.vertices
    is_selected = (events.bins >= analysis.onset_bin) & ~events.has_reason(*EVENT_REASONS)
    if not is_selected.any():
        return {}
    table, entity = events.table.filter(is_selected), events.entity[is_selected]
    reason, reasons = arrays.factorize_strings(table["reason"])
    peer = vertices.find_indices(table["peer"])
    has_peer = (peer >= 0) & (peer != entity)

    def list_distinct_pairs(vertex: Ints, codes: Ints) -> tuple[Ints, list[str]]:
        first_rows = arrays.factorize_rows(vertex, codes)[1]
        return vertex[first_rows], [reasons[code] for code in codes[first_rows]]

    return {
        "on": list_distinct_pairs(entity, reason),
        "peer": list_distinct_pairs(peer[has_peer], reason[has_peer]),
    }


def _list_changed_templates(analysis: Analysis) -> dict[str, tuple[Ints, list[str]]]:
    """Return by prefix the (vertices, log templates) whose rate changed at the onset.

    The snapshot's secrets were masked before its templates were mined, and a template has no token
    with a digit.
    """
    transitions = analysis.signals.transitions.get(TableName.LOGS)
    if transitions is None or (lines := transitions.step_rows) is None:
        return {}
    is_after = lines.bins >= analysis.onset_bin
    if is_after.all() or not is_after.any():
        return {}
    step_templates = pl.Series([step.name for step in transitions.steps], dtype=pl.String)
    template_by_step, templates = arrays.factorize_strings(step_templates)
    pair, first_rows = arrays.factorize_rows(lines.entity, template_by_step[lines.step])
    totals, counts = np.bincount(pair), np.bincount(pair, is_after)
    # Logs often cover only a part of the window, so only the bins with a line count as time.
    covered_bins = np.flatnonzero(np.bincount(lines.bins))
    fraction = float(np.mean(covered_bins >= analysis.onset_bin))
    z = (counts - totals * fraction) / np.sqrt(totals * fraction * (1 - fraction))
    rate_after, rate_before = counts / fraction, (totals - counts) / (1 - fraction)
    has_rate_changed = np.maximum(rate_after, rate_before) >= _MIN_RATE_RATIO * np.minimum(
        rate_after, rate_before
    )
    rows = np.flatnonzero(has_rate_changed & (np.abs(z) >= _MIN_POISSON_Z))
    rows = rows[np.argsort(-np.abs(z[rows]), kind="stable")[:_MAX_TEMPLATE_FEATURES]]
    directions = {
        "log rose": first_rows[rows[z[rows] > 0]],
        "log fell": first_rows[rows[z[rows] < 0]],
    }
    return {
        prefix: (lines.entity[line], [templates[i] for i in template_by_step[lines.step[line]]])
        for prefix, line in directions.items()
    }


def _build_word_features(prefix: str, vertex: Ints, texts: Sequence[str]) -> SparseFeatures:
    """Return log(1 + the number of each vertex's `texts` that contain a word), for each word.

    Similar texts then share weights, and a text that no training case has still gives features.
    """
    words_by_text = {
        text: sorted({w for w in _WORD_PATTERN.findall(text[:_MAX_NAME_LENGTH]) if not w.isdigit()})
        for text in set(texts)
    }
    counts = Counter(
        (index, word)
        for index, text in zip(vertex.tolist(), texts, strict=True)
        for word in words_by_text[text]
    )
    return SparseFeatures(
        np.array([index for index, _ in counts], dtype=int),
        [f"word {prefix} {word}" for _, word in counts],
        np.log1p(list(counts.values())),
    )


def _build_metric_features(analysis: Analysis) -> SparseFeatures:
    """Return a feature per changed metric series that has no peer.

    The default inputs pool by family, so they cannot distinguish bytes sent from bytes received.
    """
    if TableName.METRICS not in analysis.deviations:
        return SparseFeatures()
    series, z = analysis.signals.series[TableName.METRICS], analysis.deviations[TableName.METRICS].z
    rows = np.flatnonzero((series.rows.peer == NULL_VERTEX) & (np.abs(z) > _MIN_Z))
    names = [
        f"{'rose' if z[row] > 0 else 'fell'} {series.signals[series.rows.signal[row]]}"
        for row in rows.tolist()
    ]
    values = _MAX_METRIC_VALUE * np.tanh(apply_signed_log(np.abs(z[rows])))
    return SparseFeatures(series.rows.entity[rows], names, values)
