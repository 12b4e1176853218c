"""Tests whether an injected fault is visible in a snapshot, and whether its target has recovered.

The tests use fixed thresholds and no model. Keeping only the cases that a model diagnoses correctly
would add no training signal, and would inflate its scores.
"""

from dataclasses import dataclass
from datetime import datetime

import polars as pl

from cclh.api.campaign import FaultSymptom
from cclh.api.enums import MetricFamily
from cclh.snapshot.tables import Reason, Snapshot

# A series has increased if its mean during the fault exceeds the baseline's maximum, and exceeds
# the baseline's mean by both this ratio and this absolute amount. All are guesses.
_MIN_INCREASE_RATIO = {
    MetricFamily.CPU: 1.5,
    MetricFamily.MEMORY: 1.15,
    MetricFamily.DISK: 1.5,
    MetricFamily.LATENCY: 1.5,
    MetricFamily.ERRORS: 1.5,
    MetricFamily.LIFECYCLE: 1.0,
}
_MIN_ABSOLUTE_INCREASE = {
    MetricFamily.CPU: 0.02,  # cores
    MetricFamily.MEMORY: 4e6,  # bytes
    MetricFamily.DISK: 1e5,  # bytes per second
    MetricFamily.LATENCY: 0.015,  # seconds
    MetricFamily.ERRORS: 0.02,  # fraction of requests
    MetricFamily.LIFECYCLE: 0.1,  # count
}
# A series has recovered when at most this fraction of its increase remains. A guess.
_MAX_RESIDUAL_FRACTION = 0.2
# Spans are averaged in bins of this width. A guess.
_SPAN_BIN_SECONDS = 10
# Events this long before the onset count as part of the fault: Chaos Mesh records the onset after
# it has applied the fault, and in whole seconds. A guess.
_ONSET_TOLERANCE_SECONDS = 5

_REQUEST_FAMILIES = (MetricFamily.LATENCY, MetricFamily.ERRORS)
# The metric families in which a failure type must be visible. The default is _REQUEST_FAMILIES.
_FAMILIES_BY_FAILURE_TYPE = {
    "cpu": (MetricFamily.CPU,),
    "memory": (MetricFamily.MEMORY,),
    "disk": (MetricFamily.DISK, *_REQUEST_FAMILIES),
    "http-abort": (MetricFamily.ERRORS,),
    "http-error": (MetricFamily.ERRORS,),
}
# The failure types that stop a pod or a container, with the events that confirm each.
_EVENT_REASONS_BY_FAILURE_TYPE = {
    "pod-kill": (Reason.DELETED,),
    "container-kill": (Reason.RESTART,),
    "pod-failure": (Reason.UNHEALTHY, Reason.RESTART, Reason.BACK_OFF),
}
_POD_FAILURE_REASONS = (Reason.RESTART, Reason.OOM_KILLED, Reason.EVICTED)
_DISRUPTION_REASONS = (Reason.ROLLOUT, Reason.NODE_NOT_READY)


@dataclass(frozen=True)
class Effect:
    """The observed effect of a fault."""

    evidence: str
    has_request_impact: bool  # request latency or errors increased
    symptom: FaultSymptom | None  # a series that stays elevated until the pod has recovered

    def __str__(self) -> str:
        impact = "affected" if self.has_request_impact else "not affected"
        return f"{self.evidence}; requests were {impact}"


def find_effect(snapshot: Snapshot, culprit: str, failure_type: str) -> Effect | None:
    """Return the effect of `failure_type` on `culprit` or on calls to it, or None if there is none.

    `culprit` is the name of a pod or a workload.
    """
    assert snapshot.onset
    increases = _find_increases(_select_series(snapshot, culprit), snapshot.onset)
    has_request_impact = bool(increases["family"].is_in(_REQUEST_FAMILIES).any())
    is_stop_fault = failure_type in _EVENT_REASONS_BY_FAILURE_TYPE
    families = (
        (MetricFamily.LIFECYCLE,)
        if is_stop_fault
        else _FAMILIES_BY_FAILURE_TYPE.get(failure_type, _REQUEST_FAMILIES)
    )
    rows = increases.filter(pl.col("family").is_in(families)).drop("family").head(1).to_dicts()
    symptom = FaultSymptom(**rows[0]) if rows else None
    if not is_stop_fault:
        return Effect(str(symptom), has_request_impact, symptom) if symptom else None
    stop_events = snapshot.events.filter(
        pl.col("entity").is_in(_list_pod_names(snapshot, culprit)),
        pl.col("reason").is_in(_EVENT_REASONS_BY_FAILURE_TYPE[failure_type]),
        _is_after_onset(snapshot.onset),
    )
    if stop_events.height:
        return Effect(f"the event {stop_events['reason'][0]}", has_request_impact, None)
    return Effect(str(symptom), has_request_impact, None) if symptom else None


def get_latest_value(
    snapshot: Snapshot, culprit: str, symptom: FaultSymptom, since: datetime
) -> float | None:
    """Return the last value of `symptom.signal`, or None if it has no sample from `since` on."""
    series = _select_series(snapshot, culprit).filter(
        pl.col("time") >= since, signal=symptom.signal
    )
    return float(series.sort("time")["value"][-1]) if series.height else None


def has_recovered(symptom: FaultSymptom, value: float) -> bool:
    """Return whether `value` retains at most _MAX_RESIDUAL_FRACTION of the symptom's increase."""
    return value <= symptom.before + _MAX_RESIDUAL_FRACTION * (symptom.after - symptom.before)


def find_disturbance(snapshot: Snapshot, *, is_healthy: bool) -> str | None:
    """Return why `snapshot` cannot be labeled (no metrics, or an unrelated failure), or None.

    Unless `is_healthy`, pod failures after the onset are ignored: the fault may have caused them.
    """
    assert snapshot.onset
    if snapshot.metrics.is_empty():
        return "Prometheus has no metrics for the case's time window"
    reason = pl.col("reason")
    is_unrelated = pl.lit(is_healthy) | ~_is_after_onset(snapshot.onset)
    events = snapshot.events.filter(
        reason.is_in(_DISRUPTION_REASONS) | (reason.is_in(_POD_FAILURE_REASONS) & is_unrelated)
    )
    if events.is_empty():
        return None
    return f"unrelated disturbance: {events['entity'][0]} had the event {events['reason'][0]}"


def _is_after_onset(onset: datetime) -> pl.Expr:
    return pl.col("time") >= pl.lit(onset) - pl.duration(seconds=_ONSET_TOLERANCE_SECONDS)


def _list_pod_names(snapshot: Snapshot, culprit: str) -> list[str]:
    is_culprit = (pl.col("name") == culprit) | (pl.col("workload") == culprit)
    return snapshot.instances.filter(is_culprit)["name"].to_list()


def _select_series(snapshot: Snapshot, culprit: str) -> pl.DataFrame:
    """Return (family, time, value, signal) for metrics and spans of `culprit` and calls to it."""
    pods = _list_pod_names(snapshot, culprit)
    workloads = snapshot.instances.filter(pl.col("name").is_in(pods))["workload"].drop_nulls()
    names = [*pods, *workloads]
    is_incoming_call = pl.col("family").is_in(_REQUEST_FAMILIES) & pl.col("peer").is_in(names)
    # One slow request can move a histogram's percentile by a whole bucket, but not its mean.
    is_percentile = pl.col("metric").str.contains("_p95_", literal=True)
    metrics = snapshot.metrics.filter(
        pl.col("entity").is_in(names) | is_incoming_call, ~is_percentile
    ).select(
        "family",
        "time",
        "value",
        signal=pl.format(
            "{} of {}",
            "metric",
            pl.concat_str("entity", "peer", separator=" to ", ignore_nulls=True),
        ),
    )
    culprit_spans = snapshot.spans.filter(pl.col("instance").is_in(pods))
    caller_spans = snapshot.spans.filter(
        pl.col("span_id").is_in(culprit_spans["parent_id"].drop_nulls().implode())
        | pl.col("peer").is_in(names),
        ~pl.col("instance").is_in(pods),
    )
    spans = (
        pl.concat(
            [
                culprit_spans.with_columns(direction=pl.lit("of")),
                caller_spans.with_columns(direction=pl.lit("to")),
            ]
        )
        .group_by("direction", pl.col("time").dt.truncate(f"{_SPAN_BIN_SECONDS}s"))
        .agg(latency=pl.col("duration").mean(), errors=pl.col("error").fill_null(False).mean())
        .unpivot(_REQUEST_FAMILIES, index=["direction", "time"], variable_name="family")
        .with_columns(signal=pl.format("span {} {} {}", "family", "direction", pl.lit(culprit)))
    )
    return pl.concat([metrics, spans.select(metrics.columns)]).drop_nulls("value")


def _find_increases(series: pl.DataFrame, onset: datetime) -> pl.DataFrame:
    """Return (signal, family, before, after) for the series that increased at `onset`.

    Rows are sorted by relative increase, largest first.
    """
    value, before, after = pl.col("value"), pl.col("before"), pl.col("after")
    min_ratio = pl.col("family").replace_strict(_MIN_INCREASE_RATIO, default=None)
    min_increase = pl.col("family").replace_strict(_MIN_ABSOLUTE_INCREASE, default=None)
    fault_values = value.filter(pl.col("time") > onset)
    # The span bin that contains the onset overlaps the fault, so the baseline excludes it.
    baseline_end = pl.lit(onset) - pl.duration(seconds=_SPAN_BIN_SECONDS)
    baseline_values = value.filter(pl.col("time") <= baseline_end)
    # Metrics lag, so the fault may be visible only in the second half of its window.
    second_half_values = fault_values.slice(fault_values.len() // 2)
    return (
        series.sort("time")
        .group_by("signal", "family")
        .agg(
            before=baseline_values.mean(),
            baseline_max=baseline_values.max(),
            after=pl.max_horizontal(fault_values.mean(), second_half_values.mean()),
        )
        .filter(
            after > pl.col("baseline_max"),
            after > min_ratio * before,
            after > before + min_increase,
        )
        .sort((after - before) / (before + min_increase), "signal", descending=[True, False])
        .drop("baseline_max")
    )
