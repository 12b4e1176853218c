"""Tests of the detection of a fault's effect and of unrelated disturbances."""

from datetime import timedelta

import polars as pl
import pytest

from cclh.operator.campaigns import effects
from cclh.snapshot import tables
from tests.support.incident_samples import NOON

PODS = pl.DataFrame(
    {"name": ["db-0", "db-1", "web-1"], "kind": "pod", "workload": ["db", "db", "web"]}
)
TIMES = [NOON + timedelta(seconds=15 * step) for step in range(-4, 5)]
STEP_VALUES = [1, 1, 1, 1, 1, 9, 9, 9, 9]


def make_snapshot(**frames):
    return tables.build_snapshot(TIMES[0], NOON, TIMES[-1], {"instances": PODS, **frames})


def make_metric_snapshot(entity, family, values, peer=None, name="m"):
    columns = {"entity": entity, "peer": peer, "family": family, "metric": name}
    return make_snapshot(
        metrics=pl.DataFrame({"time": TIMES, "value": values, **columns}, strict=False)
    )


@pytest.mark.parametrize(
    ("entity", "family", "values", "peer", "fault", "has_effect"),
    [
        ("db-0", "cpu", STEP_VALUES, None, "cpu", True),
        ("db-0", "cpu", [1, 1, 1, 1, 1, 1, 1, 1, 9], None, "cpu", True),  # metrics lag
        ("db-1", "cpu", STEP_VALUES, None, "cpu", False),  # another replica
        ("db-0", "cpu", STEP_VALUES, None, "memory", False),
        ("db-0", "cpu", [value / 1000 for value in STEP_VALUES], None, "cpu", False),  # negligible
        (
            "db-0",
            "cpu",
            [1, 9, 1, 1, 1, 8, 8, 8, 8],
            None,
            "cpu",
            False,
        ),  # below the baseline's maximum
        ("db", "latency", STEP_VALUES, None, "network-delay", True),
        ("web-1", "errors", STEP_VALUES, "db", "network-loss", True),
        ("web-1", "errors", STEP_VALUES, None, "network-loss", False),
        ("db-0", "lifecycle", [value - 1 for value in STEP_VALUES], None, "pod-failure", True),
        ("db-0", "latency", STEP_VALUES, None, "pod-kill", False),
    ],
)
def test_find_effect_requires_matching_entity_and_family(
    entity, family, values, peer, fault, has_effect
):
    effect = effects.find_effect(make_metric_snapshot(entity, family, values, peer), "db-0", fault)
    assert (effect is not None) == has_effect
    assert not effect or effect.has_request_impact == (family in ("latency", "errors"))


def test_find_effect_ignores_percentile_metrics():
    snapshot = make_metric_snapshot(
        "db-0", "latency", STEP_VALUES, name="http_server_latency_p95_seconds"
    )
    assert effects.find_effect(snapshot, "db-0", "network-delay") is None


def test_find_effect_detects_delay_in_caller_spans():
    calls = pl.DataFrame({"time": TIMES, "trace_id": "t", "operation": "get"}).with_row_index("row")
    ids = pl.col("row").cast(pl.String)
    clients = calls.with_columns(
        instance=pl.lit("web-1"), span_id=ids, duration=pl.Series(STEP_VALUES) / 50, parent_id=None
    )
    servers = calls.with_columns(
        instance=pl.lit("db-0"), span_id=ids + "s", duration=0.01, parent_id=ids
    )
    snapshot = make_snapshot(spans=pl.concat([servers, clients], how="vertical_relaxed"))
    assert (
        effects.find_effect(snapshot, "db-0", "network-delay").symptom.signal
        == "span latency to db-0"
    )
    assert effects.find_effect(snapshot, "db-1", "network-delay") is None


@pytest.mark.parametrize(
    ("reason", "seconds", "is_disturbed"),
    [("Restart", -30, True), ("Restart", 30, False), ("Rollout", 30, True), ("Scaled", 30, False)],
)
def test_find_disturbance_reports_only_events_unrelated_to_fault(reason, seconds, is_disturbed):
    event = {"time": [NOON + timedelta(seconds=seconds)], "entity": "web-1", "reason": reason}
    snapshot = make_snapshot(
        events=pl.DataFrame(event), metrics=make_metric_snapshot("db-0", "cpu", STEP_VALUES).metrics
    )
    assert bool(effects.find_disturbance(snapshot, is_healthy=False)) == is_disturbed


def test_find_disturbance_reports_missing_metrics():
    assert "no metrics" in effects.find_disturbance(make_snapshot(), is_healthy=True)
