"""Locates the onset and compares signals with their baselines, for model inputs and evidence."""

import dataclasses
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from cclh.api.causes import IncidentSymptom
from cclh.api.enums import TableName
from cclh.features.analysis.assessment import Assessment, assess_vertices
from cclh.features.analysis.deviations import Deviations, compute_deviations
from cclh.features.analysis.onset import (
    MIN_FAILURE_SECONDS,
    MIN_SCORE_MARGIN,
    score_onset_bins,
    select_onset_bin,
)
from cclh.features.analysis.pooling import (
    PooledSeries,
    PooledTransitions,
    TransitionStatistic,
    create_empty_pool,
    pool_series,
    pool_transitions,
)
from cclh.features.analysis.relapses import TimeRange, find_earlier_outage, remove_time_ranges
from cclh.features.analysis.rule_score import compute_rule_score
from cclh.features.analysis.symptoms import Symptoms, extract_symptoms
from cclh.features.signals.events import EventSummary, summarize_events
from cclh.features.signals.extraction import MEASURES, Signals, extract_signals
from cclh.features.signals.transitions import TransitionChanges
from cclh.hypergraph.vertices import Vertices
from cclh.snapshot.tables import Snapshot
from cclh.utils.arrays import Floats

# A guess. The failure period is split into this many windows, whatever its length and sampling.
WINDOW_COUNT = 4
# Derived: up to this width, the shortest failure that `select_onset_bin` accepts fills a bin.
_MAX_UNREFINED_BIN_SECONDS = MIN_FAILURE_SECONDS
# Derived: `score_onset_bins` needs two bins after a step, and a third may be partly before it.
_UNRESOLVED_BINS = 3
# Guesses: the search repeats over this many of the last bins, and over at least this duration.
_REFINED_BINS = 10
_MIN_REFINED_DURATION = timedelta(minutes=30)
# A guess: a recent step with this score is preferred to any older one. See `MIN_SCORE_MARGIN`.
_DECISIVE_SCORE = 5.0


@dataclass(frozen=True)
class Analysis:
    """A snapshot's signals, compared before and after an onset. Dicts are keyed by table name."""

    signals: Signals
    onset_bin: int  # the first bin of the failure period
    onset_scores: Floats  # [bin_count]; see `score_onset_bins`
    deviations: dict[str, Deviations]  # omits empty tables, like `transition_changes`
    transition_changes: dict[str, TransitionChanges]
    pooled_series: dict[str, PooledSeries]  # all zero for empty tables, like `pooled_transitions`
    pooled_transitions: dict[str, PooledTransitions]
    event_summary: EventSummary
    excluded_outage: TimeRange | None = None  # an earlier outage that was removed from the baseline

    @property
    def vertices(self) -> Vertices:
        return self.signals.graph.vertices

    @property
    def onset(self) -> datetime:
        """The start of the failure period."""
        return max(self.signals.grid.get_bin_start(self.onset_bin), self.signals.snapshot.start)

    @property
    def has_baseline(self) -> bool:
        """Whether any time series has values both before and after the onset."""
        return any(deviations.is_comparable.any() for deviations in self.deviations.values())

    @property
    def has_data(self) -> bool:
        """Whether there is a baseline, or an event after the onset."""
        return self.has_baseline or bool((self.signals.events.bins >= self.onset_bin).any())

    @cached_property
    def symptoms(self) -> Symptoms:
        """The symptom scores of each vertex."""
        return extract_symptoms(
            self.signals,
            self.onset_bin,
            self.pooled_series,
            self.pooled_transitions,
            self.event_summary,
        )

    @cached_property
    def rule_score(self) -> Floats:
        """The rule score of model format 1. That of format 2 is `assessment.score`."""
        return compute_rule_score(self.symptoms, self.signals.graph)

    @cached_property
    def assessment(self) -> Assessment:
        """Each vertex's anomalies in the light of its past and of the symptom, and their score."""
        return assess_vertices(self.signals, self.deviations, self.onset_bin, self.symptoms)

    @property
    def symptom(self) -> IncidentSymptom | None:
        """The given symptom, else the workload whose requests suffer most; None if none do."""
        return self.signals.snapshot.symptom or self.assessment.attribution.symptom


def analyze_snapshot(snapshot: Snapshot) -> Analysis:
    """Extract the signals of `snapshot`, locate or correct its onset, and analyze the failure."""
    signals = extract_signals(snapshot)
    scores = score_onset_bins(signals)
    onset_bin = select_onset_bin(signals, scores)
    if outage := find_earlier_outage(signals, onset_bin):
        remaining = extract_signals(remove_time_ranges(signals.snapshot, [outage]))
        # The first extraction converted the counters, so the second finds none.
        counters = signals.normalization.counters
        normalization = dataclasses.replace(remaining.normalization, counters=counters)
        signals = dataclasses.replace(remaining, normalization=normalization)
        scores = score_onset_bins(signals)
        onset_bin = select_onset_bin(signals, scores)
    if snapshot.onset is None:
        signals, scores, onset_bin = _refine_recent_onset(signals, scores, onset_bin)
    return dataclasses.replace(analyze_at_bin(signals, scores, onset_bin), excluded_outage=outage)


def analyze_at_bin(signals: Signals, onset_scores: Floats, onset_bin: int) -> Analysis:
    """Analyze a failure that starts at `onset_bin`. `onset_scores` are from `score_onset_bins`."""
    grid, vertices = signals.grid, signals.graph.vertices
    window_boundaries = np.ceil(np.linspace(onset_bin, grid.size, WINDOW_COUNT + 1)).astype(int)
    deviations, changes = {}, {}
    pooled_series = {
        table: create_empty_pool(measures, len(vertices), WINDOW_COUNT)
        for table, measures in MEASURES.items()
    }
    pooled_transitions: dict[str, PooledTransitions] = {
        table: dict.fromkeys(TransitionStatistic, np.zeros(len(vertices)))
        for table in (TableName.SPANS, TableName.LOGS)
    }
    for table, series in signals.series.items():
        deviations[table] = compute_deviations(
            series, grid, window_boundaries, has_common_unit=table != TableName.METRICS
        )
        pooled_series[table] = pool_series(series, deviations[table], vertices)
    for table, transitions in signals.transitions.items():
        changes[table] = transitions.compute_changes(onset_bin)
        pooled_transitions[table] = pool_transitions(transitions, changes[table], vertices)
    return Analysis(
        signals,
        onset_bin,
        onset_scores,
        deviations,
        changes,
        pooled_series,
        pooled_transitions,
        summarize_events(signals.events, grid, vertices, window_boundaries),
    )


def _refine_recent_onset(
    coarse: Signals, scores: Floats, onset_bin: int
) -> tuple[Signals, Floats, int]:
    """Search the end of the window again with narrower bins, as wide bins dilute a recent fault.

    Returns the signals, onset scores and onset bin of the best resolution.
    """
    selected, current, snapshot = coarse, coarse, coarse.snapshot
    while current.grid.width > _MAX_UNREFINED_BIN_SECONDS:
        duration = timedelta(seconds=_REFINED_BINS * current.grid.width)
        start = snapshot.end - max(duration, _MIN_REFINED_DURATION)
        if start <= current.grid.origin or current.grid.width <= current.grid.interval + 1:
            break
        recent_tables: dict[str, Any] = {
            name: current.snapshot.get_table(name).filter(pl.col("time") >= start)
            for name in (TableName.METRICS, TableName.SPANS, TableName.LOGS)
        }
        unresolved_start = current.grid.get_bin_start(current.grid.size - 1 - _UNRESOLVED_BINS)
        current = extract_signals(dataclasses.replace(snapshot, start=start, **recent_tables))
        fine_scores = score_onset_bins(current)
        fine_bin = select_onset_bin(current, fine_scores)
        required_score = np.clip(scores[onset_bin], MIN_SCORE_MARGIN, _DECISIVE_SCORE)
        is_unresolved = current.grid.get_bin_start(fine_bin) >= unresolved_start
        if is_unresolved and fine_scores[fine_bin] > required_score:
            # Reports and the coverage check need the whole window.
            selected = dataclasses.replace(
                current, snapshot=snapshot, normalization=coarse.normalization
            )
            scores, onset_bin = fine_scores, fine_bin
    return selected, scores, onset_bin
