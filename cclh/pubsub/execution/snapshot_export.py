"""Converts a run to a snapshot with metrics, logs and OpenTelemetry spans.

It contains only what the nodes could observe: a dropped message has no span, a crashed node stops
reporting, and the onset is not set. One time unit is one second.
"""

import random
from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.api.enums import EntityKind, MetricFamily, TableName
from cclh.errors import InputError
from cclh.pubsub.execution import executor
from cclh.snapshot import limits, tables

START_TIME = datetime(2030, 1, 1, 12, tzinfo=UTC)
# Models a typical Prometheus scrape interval, queried as rate(counter[1m]).
SCRAPE_SECONDS, RATE_SAMPLES = 15, 4
MAX_ROWS = 2_000_000
# Guesses. Callbacks take no simulated time; these durations only keep a child span from starting
# before its parent.
_SEND_SECONDS, _PROCESS_SECONDS = 0.0002, 0.001

_COUNTER_FAMILIES = {
    "loop_iterations": MetricFamily.TRAFFIC,
    "messages_consumed": MetricFamily.TRAFFIC,
    "messages_sent": MetricFamily.TRAFFIC,
    "invalid_messages": MetricFamily.ERRORS,
    "watchdog_timeouts": MetricFamily.ERRORS,
}
_COUNTERS_BY_ACTION = {
    "loop": ["loop_iterations"],
    "received": ["messages_consumed"],
    "invalid": ["messages_consumed", "invalid_messages"],
    "lost": ["watchdog_timeouts"],
}
_SPAN_SCHEMA = {
    **dict.fromkeys(("time", "duration"), pl.Float64),
    **dict.fromkeys(
        ("instance", "trace_id", "span_id", "parent_id", "operation", "kind"), pl.String
    ),
    "topic": pl.String,
    "error": pl.Boolean,
}


def build_snapshot(run: executor.Run) -> tables.Snapshot:
    """Execute `run` and return its telemetry. Raise InputError if it exceeds the size limits."""
    nodes = run.graph.nodes
    _check_size(run.stop // SCRAPE_SECONDS * len(nodes) * len(_COUNTER_FAMILIES))
    if run.stop > (max_seconds := int(limits.MAX_WINDOW.total_seconds())):
        raise InputError(f"a snapshot holds at most {max_seconds:,} time units; lower --stop")
    subscriptions = {
        (node.name, subscription.topic): subscription
        for node in nodes
        for subscription in node.subscribe
    }
    tracer = _Tracer()
    increments: list[tuple[int, str, str, int]] = []
    logs: list[tuple[int, str, str]] = []
    for step in run:
        if step.action not in _COUNTERS_BY_ACTION:
            continue
        time, name, topic = step.time, nodes[step.node].name, step.topic or ""
        sent = [message for message in step.published if message.status != "dropped"]
        tracer.add_spans(step, name, sent)
        age = time - step.message.sent_at if step.message else 0
        for counter in _COUNTERS_BY_ACTION[step.action] + ["messages_sent"] * len(sent):
            increments.append((time // SCRAPE_SECONDS + 1, name, counter, age))
        if step.action == "lost":
            timeout = subscriptions[name, topic].watchdog
            logs.append((time, name, f"WARN watchdog timeout: nothing on {topic} for {timeout}s"))
        elif step.action == "invalid" and step.message:
            value, (low, high) = step.message.value, subscriptions[name, topic].valid_range
            line = f"ERROR invalid value {value} on {topic}, expected {low} to {high}"
            logs.append((time, name, line))
        _check_size(len(tracer.spans) + len(increments) // 2)
    tables_by_name: dict[str, pl.DataFrame] = {
        TableName.METRICS: _build_metrics(run, increments),
        TableName.SPANS: pl.DataFrame(tracer.spans, _SPAN_SCHEMA, orient="row"),
        TableName.LOGS: pl.DataFrame(logs, ["time", "instance", "line"], orient="row"),
    }
    offset_microseconds = (pl.col("time").cast(pl.Float64) * 1e6).round().cast(pl.Int64)
    timestamp = (offset_microseconds + round(START_TIME.timestamp() * 1e6)).cast(tables.TIME)
    tables_by_name = {name: table.with_columns(timestamp) for name, table in tables_by_name.items()}
    names = sorted(run.graph.indices)
    tables_by_name[TableName.INSTANCES] = pl.DataFrame(
        {"name": names, "kind": EntityKind.POD.value, "workload": names}
    )
    return tables.build_snapshot(
        START_TIME, None, START_TIME + timedelta(seconds=run.stop), tables_by_name
    )


def _check_size(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(f"the snapshot would pass {MAX_ROWS:,} rows, the limit; lower --stop")


class _Tracer:
    """Creates a `send` span per message, with a child `process` span per delivery."""

    def __init__(self) -> None:
        self.spans: list[tuple[object, ...]] = []
        self._contexts: dict[int, tuple[str, str, float]] = {}
        self._rng = random.Random(0)

    def add_spans(self, step: executor.Step, name: str, sent: list[executor.Message]) -> None:
        start, trace, parent = float(step.time), None, None
        if step.message:
            trace, producer, send_end = self._contexts[step.message.sequence_number]
            start, parent = max(start, send_end), self._generate_id(8)
            attributes = (f"process {step.topic}", "consumer", step.topic, step.action == "invalid")
            duration = _PROCESS_SECONDS + _SEND_SECONDS * len(sent)
            self.spans.append((start, duration, name, trace, parent, producer, *attributes))
            start += _PROCESS_SECONDS
        for message in sent:
            trace_id, span = trace or self._generate_id(16), self._generate_id(8)
            attributes = (f"send {message.topic}", "producer", message.topic, False)
            self.spans.append((start, _SEND_SECONDS, name, trace_id, span, parent, *attributes))
            start += _SEND_SECONDS
            self._contexts[message.sequence_number] = trace_id, span, start

    def _generate_id(self, byte_count: int) -> str:
        return self._rng.randbytes(byte_count).hex()


def _build_metrics(run: executor.Run, increments: list[tuple[int, str, str, int]]) -> pl.DataFrame:
    """Return the metrics table: the counters that apply to each node, until it crashes."""
    series = []
    for index, node in enumerate(run.graph.nodes):
        has_watchdog = any(subscription.watchdog for subscription in node.subscribe)
        applicability = (
            node.loop,
            node.subscribe,
            node.published_topics,
            node.subscribe,
            has_watchdog,
        )
        last_sample = run.crash_times.get(index, run.stop) // SCRAPE_SECONDS
        series += [
            (node.name, metric, family.value, last_sample)
            for (metric, family), is_applicable in zip(
                _COUNTER_FAMILIES.items(), applicability, strict=True
            )
            if is_applicable
        ]
    keys = ["entity", "metric"]
    schema = {"sample": pl.Int64, "entity": pl.String, "metric": pl.String, "age": pl.Int64}
    sums = (
        pl.DataFrame(increments, schema, orient="row")
        .group_by("sample", *keys)
        .agg(pl.len().alias("count"), pl.col("age").sum())
    )
    rolling_sums = pl.col("count", "age").fill_null(0).rolling_sum(RATE_SAMPLES, min_samples=1)
    samples = (
        pl.DataFrame(series, [*keys, "family", "last"], orient="row")
        .join(pl.select(sample=pl.int_range(1, run.stop // SCRAPE_SECONDS + 1)), how="cross")
        .filter(pl.col("sample") <= pl.col("last"))
        .join(sums, on=["sample", *keys], how="left")
        .sort(*keys, "sample")
        .with_columns(rolling_sums.over(keys), time=pl.col("sample") * SCRAPE_SECONDS)
        # A rate over a partial window would show a slow loop as a spike.
        .filter(pl.col("sample") >= min(RATE_SAMPLES, run.stop // SCRAPE_SECONDS // 4))
    )
    seconds = pl.col("time").clip(upper_bound=RATE_SAMPLES * SCRAPE_SECONDS)
    rates = samples.with_columns(pl.col("metric") + "_per_second", value=pl.col("count") / seconds)
    ages = samples.filter(pl.col("count") > 0, metric="messages_consumed").with_columns(
        metric=pl.lit("message_age_seconds"),
        family=pl.lit(MetricFamily.LATENCY.value),
        value=pl.col("age") / pl.col("count"),
    )
    return pl.concat([rates, ages]).select("time", "entity", "family", "metric", "value")
