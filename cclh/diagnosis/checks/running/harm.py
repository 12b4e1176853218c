"""Finds evidence that a workload which is short of capacity harms its requests or probes."""

from datetime import datetime

import polars as pl

from cclh.api.enums import MetricFamily
from cclh.diagnosis.checks.context import CheckContext
from cclh.diagnosis.checks.state.events import read_events
from cclh.diagnosis.checks.state.times import RECENT_SECONDS, find_transition_time, get_age
from cclh.snapshot.objects.index import Workload, get_key, is_pod_ready

# Guesses: the factor by which the median latency must rise, and the samples on each side.
_MIN_SLOWDOWN = 2.0
_MIN_SAMPLE_COUNT = 2
# Derived: the default failureThreshold of a probe.
_MIN_PROBE_FAILURES = 3


def describe_harm(context: CheckContext, workload: Workload, since: datetime) -> str | None:
    """Return a clause about what has suffered since `since`, or None if nothing has."""
    if (slowdown := compute_slowdown(context, workload, since) or 0) >= _MIN_SLOWDOWN:
        return f"its requests take {slowdown:.3g} times as long"
    timeout_count = sum(
        event.repeat_count
        for pod in workload.active_pods
        for event in read_events(context.index, pod)
        if event.reason == "Unhealthy"
        and _is_timeout(event.message)
        and get_age(event.last_time, context.snapshot.end) < RECENT_SECONDS
        # Probes also time out while a container starts.
        and is_pod_ready(pod)
        and event.last_time > max(since, find_transition_time(pod, "Ready") or since)
    )
    return "its probes time out" if timeout_count >= _MIN_PROBE_FAILURES else None


def _is_timeout(message: str) -> bool:
    return any(text in message.lower() for text in ("timeout", "timed out", "deadline exceeded"))


def compute_slowdown(context: CheckContext, workload: Workload, since: datetime) -> float | None:
    """Return the largest factor by which a latency of `workload` rose at `since`, or None."""
    snapshot = context.snapshot
    # The table also has the pods that a rollout has replaced.
    instances = snapshot.instances.filter(pl.col("workload") == workload.entity)
    names = [workload.entity, *instances["name"].to_list()]
    names += [context.index.format_entity(*get_key(pod)) for pod in workload.pods]
    server = pl.coalesce("peer", "entity")
    samples = pl.concat(
        [
            snapshot.metrics.filter(
                pl.col("family") == MetricFamily.LATENCY, server.is_in(names), pl.col("value") > 0
            ).select("time", "metric", "value"),
            snapshot.spans.filter(
                pl.col("kind") == "server", pl.col("instance").is_in(names)
            ).select("time", metric="operation", value="duration"),
        ]
    )
    before = pl.col("value").filter(pl.col("time") < since)
    after = pl.col("value").filter(pl.col("time") >= since)
    ratios = (
        samples.group_by("metric")
        .agg(
            ratio=after.median() / before.median(),
            sample_count=pl.min_horizontal(before.len(), after.len()),
        )
        .filter(pl.col("sample_count") >= _MIN_SAMPLE_COUNT, pl.col("ratio").is_finite())
    )
    factors: list[float] = ratios["ratio"].to_list()
    return max(factors, default=None)
