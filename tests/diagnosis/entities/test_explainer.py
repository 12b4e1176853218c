"""Tests of the explanation of any entity, with the shipped model and with hand-written findings."""

import dataclasses

import pytest

from cclh.api.causes import Cause, ObjectReference
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.engine import create_diagnosis, diagnose_analysis
from cclh.diagnosis.entities.explainer import EntityExplainer, create_explainer
from cclh.diagnosis.ranking import rank_candidates
from cclh.diagnosis.topology import Topology
from cclh.diagnosis.verdict import decide_verdict
from cclh.errors import InputError
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.model.serialization import load_model
from tests.support.object_builders import build_object_snapshot, build_pod, build_workload
from tests.support.snapshot_builders import (
    CALLS,
    INSTANCES,
    make_baseline_metrics,
    make_series,
    make_snapshot,
    make_timestamp,
)

MODEL = load_model()
CPU_FAULT = make_baseline_metrics(api_1_cpu=1.0, api_1_latency=0.4, front_1_latency=0.2)


def explain_snapshot(**rows):
    return create_explainer(analyze_snapshot(make_snapshot(**rows)), MODEL)


def make_finding(entity, reason, impact=Impact.OUT_OF_SERVICE, since=0, cause_object=None):
    cause = Cause(reason=reason, object=cause_object, message="password=hunter22", next_step="Fix.")
    return Finding(
        entity, EntityKind.WORKLOAD, cause, "it fails", impact, 1.0, make_timestamp(since)
    )


def explain_findings(*findings, **changed_levels):
    analysis = analyze_snapshot(make_snapshot(metrics=make_baseline_metrics(**changed_levels)))
    ranking = rank_candidates(analysis, MODEL)
    decision = decide_verdict(analysis, Topology(analysis), ranking, findings)
    return EntityExplainer(decision, create_diagnosis(decision, MODEL))


@pytest.fixture(scope="module")
def explainer():
    return explain_snapshot(metrics=CPU_FAULT, services=[("api-service", "api-2")])


@pytest.mark.parametrize(
    ("name", "expected_reason", "expected_text"),
    [
        ("api-1", "Culprit", " on api-1 rose from "),
        ("api", "ContainsCulprit", "Its pod api-1 is blamed"),
        ("api-2", "ReplicaOfCulprit", "Another pod of api, api-1, is blamed"),
        ("front", "DependsOnCulprit", "Its latency rose. It depends on the culprit api-1."),
        ("db", "NoChange", "Nothing changed clearly in its "),
        ("n2", "NoData", "no metrics"),
    ],
)
def test_statement_relates_entity_to_culprit(explainer, name, expected_reason, expected_text):
    explanation = explainer.explain_entity(name)
    assert (explanation.name, explanation.reason) == (name, expected_reason)
    assert expected_text in explanation.statement


def test_explanations_agree_with_diagnosis(explainer):
    assert explainer.diagnosis == diagnose_analysis(explainer.analysis, MODEL)
    for suspect in explainer.diagnosis.suspects:
        assert dict(suspect).items() <= dict(explainer.explain_entity(suspect.name)).items()
    explanations = [explainer.explain_entity(name) for name in explainer.list_entities()]
    assert {item.name for item in explanations} == {"api", "front", "db", "n1", "n2"}
    assert (explanations[0].name, explanations[0].rank) == ("api", 1)
    probabilities = [item.probability for item in explanations]
    assert probabilities == sorted(probabilities, reverse=True)
    assert sum(probabilities) == pytest.approx(1, abs=0.05)


def test_signals_list_changed_categories_first(explainer):
    states = [(item.category, item.state) for item in explainer.explain_entity("api-1").signals]
    assert set(states[:2]) == {("CPU usage", "Increased"), ("latency", "Increased")}
    assert states[2:] == [("memory usage", "Unchanged")]


def test_service_name_resolves_to_its_workload(explainer):
    assert explainer.explain_entity("api-service") is explainer.explain_entity("api")


def test_unknown_name_raises_error_with_similar_names(explainer):
    with pytest.raises(InputError, match=r"'frnt'\. Similar names: front"):
        explainer.explain_entity("frnt")


@pytest.mark.parametrize(
    ("calls", "since", "expected_reason"),
    [
        ([], 90, "ChangedLater"),
        ([("front", "mail")], 0, "SharesCaller"),
        ([("api", "mail")], 0, "DependencyOfCulprit"),
    ],
)
def test_abnormal_entity_is_related_by_calls_or_time(calls, since, expected_reason):
    explainer = explain_snapshot(
        instances=[*INSTANCES, ("mail-1", "pod", "mail", None, "a")],
        calls=CALLS + calls,
        metrics=CPU_FAULT + make_series("mail-1", "traffic", 10, 20, since=since),
    )
    explanation = explainer.explain_entity("mail")
    assert (explanation.reason, explanation.related_entity) == (expected_reason, "api-1")


def test_level_that_recurs_in_baseline_is_within_history():
    bursts = [
        (*row[:-1], row[-1] * (6 if index >= 40 else 7 if index % 10 < 4 else 1))
        for index, row in enumerate(make_series("db-1", "disk", 1e6))
    ]
    explanation = explain_snapshot(metrics=CPU_FAULT + bursts).explain_entity("db")
    assert explanation.reason == "WithinHistory"
    assert "disk usage" in explanation.statement


def test_completed_rollout_is_routine():
    workload = build_workload("api")
    snapshot = dataclasses.replace(
        make_snapshot(
            metrics=make_baseline_metrics(), events=[(make_timestamp(0), "api", "Rollout")]
        ),
        objects=(workload, build_pod(workload, 1)),
    )
    explainer = create_explainer(analyze_snapshot(snapshot), MODEL)
    assert explainer.explain_entity("api").reason == "RoutineOperation"


def test_snapshot_without_telemetry_explains_every_workload():
    workload = build_workload("api")
    snapshot = build_object_snapshot(workload, build_pod(workload), build_workload("a", replicas=0))
    explainer = create_explainer(analyze_snapshot(snapshot), MODEL)
    assert {"a", "api"} <= set(explainer.list_entities())
    assert explainer.explain_entity("api").statement.startswith("No check found a fault")
    assert explainer.explain_entity("a").kind == "workload"


SECRET = ObjectReference(kind="Secret", name="db")


@pytest.mark.parametrize(
    ("finding", "expected"),
    [
        (make_finding("api", "ContainerCrashed"), ("Victim", "db")),
        (make_finding("api", "MissingSecret", Impact.DEGRADED, 0, SECRET), ("SameCause", "db")),
        (make_finding("api", "WrongAddress", Impact.NONE), ("HarmlessFinding", None)),
        (make_finding("api", "WrongAddress", Impact.DEGRADED, -86400), ("PreexistingFault", None)),
    ],
)
def test_statement_reports_what_the_verdict_did_with_a_finding(finding, expected):
    explainer = explain_findings(make_finding("db", "MissingSecret", cause_object=SECRET), finding)
    assert explainer.diagnosis.culprits == ["db"]
    explanation = explainer.explain_entity("api")
    assert (explanation.reason, explanation.related_entity) == expected
    assert [item.reason for item in explanation.findings] == [finding.cause.reason]
    assert "hunter22" not in explanation.model_dump_json()
    assert explainer.explain_entity("db-1").reason == "PartOfCulprit"


def test_anomaly_that_a_finding_explains_is_a_victim():
    explainer = explain_findings(make_finding("db", "InsufficientCPU"), front_1_cpu=1.0)
    explanation = explainer.explain_entity("front")
    assert (explanation.reason, explanation.related_entity) == ("Victim", "db")
