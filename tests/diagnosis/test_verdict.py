"""Tests of the verdict on hand-written findings and network outputs."""

import dataclasses

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cclh.api.causes import Cause, CauseReason, IncidentSymptom, ObjectReference
from cclh.api.diagnosis import MAX_SUSPECTS, Verdict
from cclh.api.enums import EntityKind
from cclh.api.findings import Finding, Impact
from cclh.diagnosis.ranking import Candidate, Ranking
from cclh.diagnosis.topology import Topology
from cclh.diagnosis.verdict import decide_verdict
from cclh.features.analysis.pipeline import analyze_snapshot
from tests.support.snapshot_builders import make_baseline_metrics, make_snapshot, make_timestamp

SNAPSHOT = make_snapshot(metrics=make_baseline_metrics())
ANALYSIS = analyze_snapshot(SNAPSHOT)
HEALTHY = Ranking(0.01, [])
OLD = -86400


def make_finding(
    entity, reason, impact=Impact.OUT_OF_SERVICE, since=0, cause_object=None, **fields
):
    kind = EntityKind.NODE if entity in ("n1", "n2") else EntityKind.WORKLOAD
    cause = Cause(reason=reason, object=cause_object, message="message", next_step="Fix it.")
    return Finding(entity, kind, cause, "it fails", impact, 1.0, make_timestamp(since), **fields)


def make_ranking(pod, failure_type):
    vertex = ANALYSIS.vertices.index[pod]
    entity = ANALYSIS.vertices.get_workload_name(vertex)
    return Ranking(0.97, [Candidate(vertex, pod, EntityKind.POD, entity, 0.95, 0.95, failure_type)])


def decide_case(ranking, *findings, analysis=ANALYSIS):
    return decide_verdict(analysis, Topology(analysis), ranking, findings)


def list_culprits(ranking, *findings):
    return [
        (culprit.name, culprit.failure_type, culprit.finding and culprit.finding.cause.reason)
        for culprit in decide_case(ranking, *findings).culprits
    ]


def test_broken_workload_beats_callers_that_crash_or_log_errors():
    assert list_culprits(
        make_ranking("front-1", "code-error"),
        make_finding("api", "ContainerCrashed"),
        make_finding("db", "InsufficientCPU"),
    ) == [("db", "unschedulable", "InsufficientCPU")]


def test_failed_node_beats_its_pods():
    assert list_culprits(
        HEALTHY, make_finding("db", "Evicted"), make_finding("n2", "KubeletUnavailable")
    ) == [("n2", "node-failure", "KubeletUnavailable")]


def test_entity_gets_its_deepest_reason():
    assert list_culprits(
        HEALTHY,
        make_finding("api", "ReadinessProbeFailed"),
        make_finding("api", "AuthenticationFailed", Impact.DEGRADED),
        make_finding("api", "ContainerCrashed"),
    ) == [("api", "bad-config", "AuthenticationFailed")]


def test_standing_error_is_not_the_cause_of_a_new_crash():
    assert list_culprits(
        HEALTHY,
        make_finding("api", "WrongAddress", Impact.DEGRADED, OLD),
        make_finding("api", "ContainerCrashed"),
    ) == [("api", "startup-failure", "ContainerCrashed")]


def test_workload_without_pods_can_be_the_culprit():
    [culprit] = decide_case(HEALTHY, make_finding("worker", "MissingServiceAccount")).culprits
    assert (culprit.name, culprit.kind, culprit.vertex) == ("worker", "workload", None)


@pytest.mark.parametrize("entity", ["db", "api"])
def test_failing_probe_does_not_displace_pod_under_cpu_stress(entity):
    [(name, failure_type, _)] = list_culprits(
        make_ranking("db-1", "cpu"), make_finding(entity, "ReadinessProbeFailed")
    )
    assert (name, failure_type) == ("db-1", "cpu")


def test_two_equal_suspects_of_one_fault_are_inconclusive():
    candidates = [make_ranking(pod, "cpu").candidates[0] for pod in ("api-1", "db-1")]
    ranking = Ranking(0.95, [candidate.scale_probability(0.5) for candidate in candidates])
    assert decide_case(ranking).verdict is Verdict.INCONCLUSIVE


def test_independent_faults_are_both_culprits():
    decision = decide_case(
        make_ranking("db-1", "cpu"), make_finding("billing", "JobFailed", Impact.STALLED)
    )
    assert {culprit.name for culprit in decision.culprits} == {"db-1", "billing"}


def test_workloads_refused_by_one_quota_are_one_fault():
    quota = ObjectReference(kind="ResourceQuota", name="compute")
    findings = [make_finding(name, "QuotaExceeded", cause_object=quota) for name in ("a", "b")]
    decision = decide_case(HEALTHY, *findings)
    assert (len(decision.culprits), len(decision.candidates)) == (1, 2)


def test_many_simultaneous_crashes_are_not_independent_faults():
    findings = [make_finding(name, "ContainerCrashed") for name in "abcd"]
    assert decide_case(HEALTHY, *findings).verdict is Verdict.INCONCLUSIVE


def test_old_finding_is_listed_behind_a_new_fault():
    decision = decide_case(
        make_ranking("db-1", "cpu"), make_finding("docs", "ImageNotFound", since=OLD)
    )
    assert [candidate.name for candidate in decision.candidates] == ["db-1", "docs"]
    assert [culprit.name for culprit in decision.culprits] == ["db-1"]


@pytest.mark.parametrize(
    ("entity", "verdict"), [("db", Verdict.CULPRIT_FOUND), ("docs", Verdict.INCONCLUSIVE)]
)
def test_old_finding_leads_only_if_the_symptom_depends_on_it(entity, verdict):
    snapshot = dataclasses.replace(SNAPSHOT, symptom=IncidentSymptom(entity="front"))
    finding = make_finding(entity, "ImageNotFound", since=OLD)
    assert decide_case(HEALTHY, finding, analysis=analyze_snapshot(snapshot)).verdict is verdict


def test_symptom_may_refer_to_any_workload_of_its_name():
    snapshot = dataclasses.replace(SNAPSHOT, symptom=IncidentSymptom(entity="front"))
    finding = make_finding("front (CronJob)", "ImageNotFound", since=OLD)
    decision = decide_case(HEALTHY, finding, analysis=analyze_snapshot(snapshot))
    assert [culprit.name for culprit in decision.culprits] == ["front (CronJob)"]


def test_finding_without_impact_is_listed_and_allows_no_anomaly():
    decision = decide_case(HEALTHY, make_finding("docs", "ServiceSelectorMismatch", Impact.NONE))
    assert (decision.verdict, decision.candidates[0].name) == (Verdict.NO_ANOMALY, "docs")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.lists(
        st.builds(
            make_finding,
            st.sampled_from(["front", "api", "db", "n1", "a", "b", "c"]),
            st.sampled_from(CauseReason),
            st.sampled_from(Impact),
            st.sampled_from([OLD, 0, 100]),
            affected_entities=st.sampled_from([(), ("front",), ("api", "a")]),
            confidence=st.sampled_from([0.3, 1.0]),
        ),
        max_size=8,
    ),
    st.sampled_from([HEALTHY, make_ranking("api-1", "cpu"), make_ranking("db-1", "code-error")]),
)
def test_decision_is_consistent(findings, ranking):
    decision = decide_case(ranking, *findings)
    names = [candidate.name for candidate in decision.candidates]
    assert len(set(names)) == len(names) <= MAX_SUSPECTS
    assert all(0 <= candidate.probability <= 1 for candidate in decision.candidates)
    assert all(culprit in decision.candidates for culprit in decision.culprits)
    assert bool(decision.culprits) == (decision.verdict is Verdict.CULPRIT_FOUND)
    if any(finding.impact >= Impact.STALLED for finding in findings):
        assert decision.verdict in (Verdict.CULPRIT_FOUND, Verdict.INCONCLUSIVE)
