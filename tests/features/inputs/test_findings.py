"""Tests of the findings modality."""

import dataclasses

import numpy as np

from cclh.api.causes import Cause
from cclh.api.findings import Finding, Impact
from cclh.features.analysis.pipeline import analyze_snapshot
from cclh.features.inputs.findings import build_findings_modality
from tests.support.labeled_cases import make_fault_snapshot


def test_finding_marks_its_workload_its_pods_and_the_affected_entities():
    analysis = analyze_snapshot(make_fault_snapshot("api-1", "cpu"))
    index, end = analysis.vertices.index, analysis.signals.snapshot.end
    finding = Finding(
        "api",
        "workload",
        Cause(reason="MissingSecret", message="not found", next_step="Create it."),
        "a Secret is missing",
        Impact.OUT_OF_SERVICE,
        since=analysis.onset + 0.6 * (end - analysis.onset),
        pods=("api-2",),
        affected_entities=("db-1",),
    )
    without_vertex = dataclasses.replace(finding, entity="absent", pods=())
    modality = build_findings_modality(analysis, [finding, without_vertex])

    assert set(np.flatnonzero(modality.present)) == {index["api"], index["api-2"], index["db-1"]}
    assert modality.sequence[index["api"], :, 0].tolist() == [0, 0, 1, 1]
    assert np.flatnonzero(modality.summary[index["db-1"]]).tolist() == [
        modality.summary.shape[1] - 1
    ]
