"""Tests of attributing a failure to a change, with the shipped model."""

import dataclasses

import pytest

from cclh.diagnosis.engine import diagnose_snapshot
from cclh.model.serialization import load_model
from tests.support.object_builders import build_event, build_object, build_workload
from tests.support.revision_builders import add_write
from tests.support.snapshot_builders import make_baseline_metrics, make_snapshot, make_timestamp

SLOW_API = {f"{pod}_latency": 0.4 for pod in ("front_1", "api_1", "api_2")}


def list_causes(edited_workload, edit_second, **changed_levels):
    """Diagnose an edit to the ConfigMap of `edited_workload`. Return each suspect's reason."""
    container = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
    config_map = add_write(build_object("ConfigMap", "settings"), "helm", 0, ["data", "A"])
    config_map["metadata"]["managedFields"][0]["time"] = make_timestamp(edit_second).isoformat()
    snapshot = dataclasses.replace(
        make_snapshot(metrics=make_baseline_metrics(**changed_levels)),
        objects=(build_workload(edited_workload, container=container), config_map),
    )
    suspects = diagnose_snapshot(snapshot, load_model()).suspects
    return {suspect.name: suspect.cause.reason for suspect in suspects if suspect.cause}


def test_failure_after_an_edit_is_config_changed():
    assert list_causes("api", -20, **SLOW_API) == {"api": "ConfigChanged"}


@pytest.mark.parametrize(
    ("workload", "edit_second", "changed_levels"),
    [("api", -20, {}), ("api", -500, SLOW_API), ("api", 150, SLOW_API), ("front", -20, SLOW_API)],
    ids=["no failure", "long before", "after the onset", "on a victim"],
)
def test_harmless_edit_is_no_cause(workload, edit_second, changed_levels):
    assert list_causes(workload, edit_second, **changed_levels) == {}


@pytest.mark.parametrize(
    ("ordinal", "changed_levels", "expected_reasons"),
    [(2, SLOW_API, ["ConfigChanged"]), (2, {}, []), (1, SLOW_API, [])],
    ids=["scale-down", "harmless scale-down", "replacement"],
)
def test_stateful_set_scale_down_is_config_changed(ordinal, changed_levels, expected_reasons):
    workload, time = build_workload("api", kind="StatefulSet", replicas=2), make_timestamp(-20)
    message = f"delete Pod api-{ordinal} in StatefulSet api successful"
    event = build_event(workload, "SuccessfulDelete", message, event_type="Normal")
    event |= dict.fromkeys(("firstTimestamp", "lastTimestamp"), time.isoformat())
    rows = [(time, "api", "Scaled")]
    snapshot = dataclasses.replace(
        make_snapshot(metrics=make_baseline_metrics(**changed_levels), events=rows),
        objects=(workload, event),
    )
    suspects = diagnose_snapshot(snapshot, load_model()).suspects
    assert [suspect.cause.reason for suspect in suspects if suspect.cause] == expected_reasons
