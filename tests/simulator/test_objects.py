"""Tests that the checks find the simulated object-state faults."""

import pytest

from cclh.api.findings import Impact
from cclh.diagnosis.checks.registry import run_checks
from cclh.simulator.cases import simulate_scenario
from cclh.simulator.faults.object_state import CAUSES_BY_TYPE
from tests.support.simulation import make_state


@pytest.mark.parametrize(
    ("fault_type", "cause"),
    [(fault_type, cause) for fault_type, causes in CAUSES_BY_TYPE.items() for cause in causes],
)
def test_checks_report_the_labeled_cause_on_the_culprit(fault_type, cause, monkeypatch):
    monkeypatch.setitem(CAUSES_BY_TYPE, fault_type, (cause,))
    snapshot, label = simulate_scenario(make_state(1, has_objects=True), fault_type, 0, 0)
    findings = [finding for finding in run_checks(snapshot) if finding.impact > Impact.NONE]
    assert label.cause == cause
    assert (label.culprit, cause) in {(item.entity, item.cause.reason) for item in findings}


@pytest.mark.parametrize("seed", range(10))
def test_healthy_case_has_no_finding_with_an_impact(seed):
    snapshot, _ = simulate_scenario(make_state(seed, has_objects=True), None, 0)
    assert snapshot.objects
    assert [finding for finding in run_checks(snapshot) if finding.impact > Impact.NONE] == []
