"""Tests of the diagnosis that adaptive selection uses."""

import pytest

from cclh import errors
from cclh.model.serialization import load_model
from cclh.operator.campaigns import controller
from cclh.snapshot.labels import Label
from tests.support.labeled_cases import make_fault_snapshot


@pytest.mark.parametrize(
    ("pod", "fault", "expected"),
    [("api-1", "cpu", False), ("api-2", "cpu", True), ("api-1", "dns", True)],
)
def test_is_misdiagnosed_compares_pod_and_failure_type(pod, fault, expected):
    snapshot, label = make_fault_snapshot("api-1", "cpu"), Label("case", pod, fault)
    assert controller.is_misdiagnosed(lambda _: load_model(), "shop", snapshot, label) is expected


@pytest.mark.parametrize("error_type", [errors.BackendError, RuntimeError])
def test_is_misdiagnosed_returns_none_after_error(error_type):
    def resolve_model(namespace):
        raise error_type("the storage is unavailable")

    snapshot, label = make_fault_snapshot("api-1", "cpu"), Label("case", "api-1", "cpu")
    assert controller.is_misdiagnosed(resolve_model, "shop", snapshot, label) is None
