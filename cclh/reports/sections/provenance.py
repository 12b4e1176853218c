"""Summarizes the data behind a diagnosis: the coverage of each source, and the queries used."""

from dataclasses import dataclass

import polars as pl

from cclh.api.enums import EntityKind, SourceName, TableName
from cclh.reports.context import ReportContext
from cclh.snapshot import tables
from cclh.utils import formatting

MAX_QUERIES = 60  # a guess

# For each source: its table, the noun for a row, and the impact of having no rows.
_SOURCES = {
    SourceName.CLUSTER: (
        TableName.EVENTS,
        "event",
        "Rollouts, restarts and evictions cannot be seen.",
    ),
    SourceName.METRICS: (
        TableName.METRICS,
        "sample",
        "CPU, memory and network faults show only by their effects.",
    ),
    SourceName.TRACES: (
        TableName.SPANS,
        "span",
        "A slow service is harder to distinguish from its callers.",
    ),
    SourceName.LOGS: (TableName.LOGS, "line", "Errors that show only in logs cannot be seen."),
}


@dataclass(frozen=True)
class Coverage:
    """The state of one source, the amount of data, and the impact if there is none."""

    source: tables.Source
    amount: str
    impact: str


@dataclass(frozen=True)
class Query:
    """A backend query that the collector ran."""

    source: str
    metric: str | None
    query: str
    is_cited: bool  # it returns a signal that the evidence names


def summarize_coverage(context: ReportContext) -> list[Coverage]:
    """Return the coverage of the cluster, metrics, traces and logs sources."""
    snapshot = context.snapshot
    pods = snapshot.instances.filter(kind=EntityKind.POD)
    source_by_name = {source.name: source for source in snapshot.sources}
    coverages = []
    for name, (table, noun, impact) in _SOURCES.items():
        rows = snapshot.get_table(table)
        # Exported snapshots have no source status, so infer it. An empty events table is normal.
        inferred_state = tables.SourceState.COMPLETE
        if rows.is_empty() and name is not SourceName.CLUSTER:
            inferred_state = tables.SourceState.UNAVAILABLE
        source = source_by_name.get(name) or tables.Source(name=name, state=inferred_state)
        amount = formatting.format_count(rows.height, noun)
        if rows.height and name is not SourceName.CLUSTER:
            entity_column = "entity" if table is TableName.METRICS else "instance"
            entity_names = rows[entity_column].unique().implode()
            covered_pods = pods.filter(
                pl.col("name").is_in(entity_names) | pl.col("workload").is_in(entity_names)
            )
            amount += (
                f", from {covered_pods.height:,} of {formatting.format_count(pods.height, 'pod')}"
            )
        is_missing = rows.is_empty() and (
            name is not SourceName.CLUSTER or source.state is not inferred_state
        )
        coverages.append(Coverage(source, amount, impact if is_missing else ""))
    return coverages


def list_queries(context: ReportContext) -> list[Query]:
    """Return at most `MAX_QUERIES` distinct queries, starting with those cited as evidence."""
    evidence = [item for suspect in context.explained_suspects for item in suspect.evidence]
    cited_metrics = {item.signal for item in evidence if item.source == TableName.METRICS}
    cited_tables = {item.source for item in evidence}
    cited_sources = {name for name, (table, *_) in _SOURCES.items() if table in cited_tables}
    cited_sources.discard(SourceName.METRICS)  # metric queries are cited individually
    rows = context.snapshot.queries.unique(maintain_order=True)
    all_queries = [
        # A newline would be displayed as \n, which breaks the query when it is pasted.
        Query(
            source,
            metric,
            query.replace("\n", " "),
            metric in cited_metrics or source in cited_sources,
        )
        for source, metric, query in rows.select("source", "metric", "query").rows()
    ]
    return sorted(all_queries, key=lambda query: not query.is_cited)[:MAX_QUERIES]
