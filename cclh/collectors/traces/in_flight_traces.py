"""Handles spans that are still in an exporter's batch when the traces are read.

Each process exports on a separate timer, so a recent trace arrives in parts. If a call's server
span is missing, its whole duration counts as transit time, which resembles a network delay.
"""

from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.collectors.core.request import Period

# Derived: OpenTelemetry SDKs export every 5 s (OTEL_BSP_SCHEDULE_DELAY). The other 5 s, for a
# Collector's batch and the store's ingestion, are a guess.
EXPORT_DELAY = timedelta(seconds=10)
# Derived: the SDKs' 5 s, and 1 s in transit.
EXPORT_WAIT = timedelta(seconds=6)
# Tuned on healthy baselines of recorded cases: 15 s after the onset, dropping the incomplete traces
# left too few for a stable verdict; 30, 35 and 60 s after it, it did not.
MIN_POST_ONSET_DURATION = timedelta(seconds=30)
# A guess: a link is expected if more than this fraction of an operation's older spans have it.
_EXPECTED_LINK_FRACTION = 0.5
_OPERATION_KEY = ("namespace", "service", "operation", "kind", "peer_host")


def compute_wait_seconds(period: Period) -> float:
    """Return the seconds to wait until the spans up to `period.end` have been exported.

    The result is 0 if `period` has no onset, or extends at least `MIN_POST_ONSET_DURATION` past it.
    """
    if period.onset is None or period.end - period.onset >= MIN_POST_ONSET_DURATION:
        return 0
    now = datetime.now(UTC)
    return max((min(period.end, now) + EXPORT_WAIT - now).total_seconds(), 0)


def drop_incomplete_traces(raw_spans: pl.DataFrame, read_at: datetime) -> pl.DataFrame:
    """Drop the traces within EXPORT_DELAY of `read_at` that lack an expected parent or callee.

    A link is expected if most older spans of the same operation have it, so untraced callers and
    callees drop no traces. A failed call is retained, since it may have reached no server.
    """
    cutoff_microseconds = (read_at - EXPORT_DELAY).timestamp() * 1e6
    ends_late = pl.col("time") + pl.col("duration") * 1e6 > cutoff_microseconds
    if not raw_spans.select(ends_late.any()).item():
        return raw_spans
    span_key, parent_key = (
        pl.col("trace_id").hash(1) ^ pl.col(column).hash(2) for column in ("span_id", "parent_id")
    )
    # Zipkin's instrumentation gives the server span the id of the client span.
    server_keys = span_key.filter(pl.col("kind") == "server")
    links = raw_spans.with_columns(
        is_recent=ends_late.any().over("trace_id"),
        has_parent=parent_key.is_in(span_key.implode()),
        has_callee=span_key.is_in(parent_key.append(server_keys).implode()),
    )

    def is_missing(link: str) -> pl.Expr:
        older_fraction = pl.col(link).filter(~pl.col("is_recent")).mean().over(_OPERATION_KEY)
        return ~pl.col(link) & (older_fraction > _EXPECTED_LINK_FRACTION)

    lacks_parent = pl.col("parent_id").is_not_null() & is_missing("has_parent")
    lacks_callee = (pl.col("kind") == "client") & ~pl.col("error") & is_missing("has_callee")
    incomplete = links.filter(pl.col("is_recent") & (lacks_parent | lacks_callee))
    return raw_spans.join(incomplete.select("trace_id"), on="trace_id", how="anti")
