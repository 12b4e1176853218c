"""Tests of diagnoses in which only the logs indicate a fault, real or spurious."""

import pytest

from cclh.diagnosis import engine
from cclh.model.serialization import load_model
from cclh.snapshot.masking import mask_snapshot
from cclh.snapshot.serialization import read_snapshot


@pytest.fixture(scope="module")
def diagnose_case(shared):
    model, directory = load_model(), shared / "cases" / "field-reports"
    return lambda case: engine.diagnose_snapshot(
        mask_snapshot(read_snapshot(directory / case)), model
    )


@pytest.mark.parametrize(
    "case", ["short-log-level", "foreign-log", "error-class-name", "unspaced-log"]
)
def test_diagnose_attributes_log_only_fault_to_its_workload(diagnose_case, case):
    diagnosis = diagnose_case(case)
    assert (diagnosis.verdict, diagnosis.suspects[0].workload) == ("CulpritFound", "pricing")


def test_diagnose_returns_no_anomaly_for_error_word_in_url(diagnose_case):
    assert diagnose_case("error-in-url").verdict == "NoAnomaly"
