"""Builds the report's timeline from the onset, events and the primary suspects' signal changes."""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from cclh.api.enums import TableName
from cclh.reports.context import ReportContext

# Guesses at what stays readable.
MAX_EVENTS = 15
_MAX_UNRELATED_EVENTS = 5
_MAX_SIGNAL_CHANGES = 3


@dataclass(frozen=True)
class TimelineEntry:
    """One row of the timeline, which represents `count` events."""

    time: datetime
    kind: str  # onset, signal, event, or suspect for an event on a primary suspect
    title: str
    entity: str = ""
    message: str = ""
    count: int = 1


@dataclass(frozen=True)
class Timeline:
    """The entries in time order, and the number of events that they omit."""

    entries: list[TimelineEntry]
    omitted_count: int


def build_timeline(context: ReportContext) -> Timeline:
    """Return the timeline, with repeated events of a workload merged into one entry.

    Events of the suspects have priority, then those closest to the onset.
    """
    entity = pl.col("entity")
    culprit_names = [*context.culprit_names, *context.culprit_workloads]
    groups = (
        context.snapshot.events.sort("time", "entity", maintain_order=True)
        .group_by(
            "reason",
            workload=entity.replace(context.workload_by_instance),
            is_culprit=entity.is_in(culprit_names),
            after=context.is_after_onset,
        )
        .agg(
            pl.col("time", "entity", "message").first(),
            entity_count=entity.n_unique(),
            is_related=entity.is_in(list(context.related_names)).any(),
            count=pl.len(),
        )
    )
    distance = (pl.col("time") - (context.onset or context.snapshot.end)).abs()
    ranked = groups.sort(~pl.col("is_culprit"), ~pl.col("is_related"), distance, "entity", "reason")
    selected = ranked.head(min(MAX_EVENTS, int(ranked["is_related"].sum()) + _MAX_UNRELATED_EVENTS))
    entries = [TimelineEntry(context.onset, "onset", "Onset")] if context.onset else []
    entries += [
        TimelineEntry(
            row["time"],
            "suspect" if row["is_culprit"] else "event",
            row["reason"],
            row["entity"] if row["entity_count"] == 1 else row["workload"],
            row["message"] or "",
            row["count"],
        )
        for row in selected.iter_rows(named=True)
    ]
    for suspect in context.primary_suspects:
        signal_changes = [item for item in suspect.evidence if item.source != TableName.EVENTS]
        entries += [
            TimelineEntry(item.since, "signal", "Signal changed", item.entity, item.message)
            for item in signal_changes[:_MAX_SIGNAL_CHANGES]
            if item.since
        ]
    entries.sort(key=lambda entry: entry.time)
    return Timeline(entries, int(ranked["count"][selected.height :].sum()))
