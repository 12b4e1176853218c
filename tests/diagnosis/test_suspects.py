"""Tests of the suspects and the summary of a diagnosis from objects."""

import pytest

from cclh.api.causes import IncidentSymptom
from cclh.api.diagnosis import MAX_MESSAGE_LENGTH
from cclh.diagnosis.engine import diagnose_snapshot
from cclh.model.serialization import load_model
from tests.support.object_builders import (
    build_crashing_pod,
    build_object_snapshot,
    build_pod,
    build_workload,
    get_past_time,
)
from tests.support.revision_builders import build_image_rollout

MISSING_KEY = {
    "reason": "CreateContainerConfigError",
    "message": "couldn't find key password in Secret shop/db",
}


@pytest.fixture(scope="module")
def model():
    return load_model()


def build_waiting_pod(workload):
    return build_pod(workload, age=100, ready=False, state={"waiting": MISSING_KEY})


def test_diagnosis_from_objects_alone_has_culprit_cause_change_and_effect(model):
    workload, *revisions = build_image_rollout()
    snapshot = build_object_snapshot(
        workload,
        *revisions,
        build_waiting_pod(workload),
        symptom=IncidentSymptom(entity="nginx", family="errors"),
        calls=[{"caller": "nginx", "callee": "api"}],
    )
    diagnosis = diagnose_snapshot(snapshot, model)
    [suspect] = diagnosis.get_culprits()
    assert diagnosis.summary == (
        'api has no ready pod: Secret db has no key "password". '
        "Requests to nginx have been failing since 11:58:20."
    )
    assert (diagnosis.onset, diagnosis.symptom) == (get_past_time(100), snapshot.symptom)
    assert (suspect.failure_type, suspect.ready_pods) == ("bad-config", 0)
    assert (suspect.path, suspect.changes[0].before) == (["api", "nginx"], "old")
    assert suspect.cause.command == "kubectl -n shop rollout undo deployment/api"


def test_summary_names_each_independent_culprit(model):
    first, second = build_workload("api"), build_workload("worker")
    snapshot = build_object_snapshot(
        first, second, build_waiting_pod(first), build_crashing_pod(second)
    )
    diagnosis = diagnose_snapshot(snapshot, model)
    assert diagnosis.culprits == ["api", "worker"]
    assert diagnosis.summary.startswith("There are independent faults in api and worker.")
    assert "undo" not in diagnosis.model_dump_json()


def test_texts_are_masked_and_bounded(model):
    workload, old_revision, new_revision = build_image_rollout()
    text = "error: password=Zq81hTk2Lm0x " + "long " * 2000
    old_revision["spec"]["template"]["spec"]["containers"][0]["args"] = [text]
    pod = build_crashing_pod(workload, age=100, message=text)
    diagnosis = diagnose_snapshot(
        build_object_snapshot(workload, old_revision, new_revision, pod), model
    )
    assert len(diagnosis.suspects[0].changes) == 2
    assert "Zq81hTk2Lm0x" not in diagnosis.model_dump_json()
    assert len(diagnosis.model_dump_json()) < 5 * MAX_MESSAGE_LENGTH


def test_summary_of_a_crash_without_an_error_message_quotes_nothing(model):
    workload = build_workload("api")
    snapshot = build_object_snapshot(workload, build_crashing_pod(workload))
    summary = diagnose_snapshot(snapshot, model).summary
    assert summary.startswith("api has no ready pod: container app exits with code 1.")
