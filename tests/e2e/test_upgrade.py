"""`helm upgrade` from the last release, and reinstallation, lose nothing.

The `operator` fixture performs the upgrade, before any shop loads the CPU.
"""

import pytest

from cclh.snapshot import serialization
from cclh.snapshot.labels import read_labels
from tests.support import released_installation
from tests.support.operator_e2e import download_file, extract_archive, get_condition
from tests.support.released_installation import NAMESPACE


def get_comparable_status(resource):
    """Return the status without the messages of its conditions, which a release may reword."""
    conditions = [condition | {"message": ""} for condition in resource["status"]["conditions"]]
    return resource["status"] | {"conditions": conditions}


def test_upgrade_keeps_every_object_and_file(operator, released_state):
    state = released_installation.read_stored_state(operator)
    assert len(released_state.objects) == 3
    for name, released in released_state.objects.items():
        upgraded = state.objects[name]
        assert upgraded["spec"] == released["spec"]
        # Equal times and attempts also show that no run and no notification was repeated.
        assert get_comparable_status(upgraded).items() >= get_comparable_status(released).items()
    for suffix in (".zip", ".labels.csv", "model"):
        assert any(path.endswith(suffix) for path in released_state.file_digests), suffix
    assert state.file_digests.items() >= released_state.file_digests.items()


def test_upgrade_adds_crd_fields(operator, released_state):
    if "crds" in operator.values:
        pytest.skip("needs a release that installs the CRDs")
    released_fields, upgraded_fields = (
        state.incident_schema["properties"]["status"]["properties"].keys()
        for state in (released_state, released_installation.read_stored_state(operator))
    )
    assert released_fields < upgraded_fields


def test_released_report_link_serves_report_and_labeled_case(released_state, tmp_path):
    incident = released_state.objects["RCAIncident/confirmed"]
    assert b"<html" in download_file(incident, "report.html?download")
    extract_archive(incident, tmp_path)
    assert [label.culprit for label in read_labels(tmp_path)] == ["app"]
    assert "app" in serialization.read_snapshot(tmp_path / "snapshot").instances["workload"]


def test_released_model_serves_new_incident_and_replay(operator, released_state):
    model_name = released_state.objects["RCAModel/tuned"]["status"]["model"]
    assert released_state.objects["RCAIncident/served"]["status"]["model"] == model_name
    assert operator.diagnose_incident(NAMESPACE)["status"]["model"] == model_name

    replayed = operator.diagnose_incident(NAMESPACE, "served", model="shipped")
    assert get_condition(replayed, "Ready")["status"] == "True", replayed
    assert replayed["status"]["model"].startswith("shipped@")
    stored_snapshot = released_state.objects["RCAIncident/served"]["status"]["snapshot"]
    assert replayed["status"]["snapshot"] == stored_snapshot


@pytest.mark.disruptive  # so that it follows the other tests without the operator
def test_incident_survives_uninstall_and_reinstall(
    operator, persisted_incident, uninstalled_operator
):
    def get_status():
        metadata = persisted_incident["metadata"]
        return operator.wait_for_diagnosis(metadata["namespace"], metadata["name"])["status"]

    assert get_status() == persisted_incident["status"]
    operator.upgrade_chart()
    assert get_status() == persisted_incident["status"]
    assert download_file(persisted_incident, "snapshot.zip")
