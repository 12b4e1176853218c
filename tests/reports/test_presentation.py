"""Tests which suspects the terminal and the reports highlight."""

import pytest

from cclh.api.causes import Change, ObjectReference
from cclh.api.diagnosis import Verdict
from cclh.reports import presentation
from tests.support import report_samples


@pytest.mark.parametrize(
    ("verdict", "expected_names"),
    [
        (Verdict.CULPRIT_FOUND, ["cart-1"]),
        (Verdict.INCONCLUSIVE, ["cart-1"]),
        (Verdict.NO_ANOMALY, []),
    ],
)
def test_select_primary_suspects_depends_on_verdict(outage, verdict, expected_names):
    diagnosis = outage.replace_diagnosis(verdict=verdict).diagnosis
    assert [
        suspect.name for suspect in presentation.select_primary_suspects(diagnosis)
    ] == expected_names


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"before": "2", "after": "0"}, "2 → 0"),
        ({"after": "0"}, "→ 0 (the earlier value is not on record)"),
        ({"before": "2"}, "changed from 2 (the new value is not on record)"),
        ({"manager": "helm"}, "changed (the values are not on record), by helm"),
        (
            {"before": "2", "after": "0", "time": report_samples.ONSET, "manager": "helm"},
            "2 → 0, at 03:06:00 by helm",
        ),
    ],
)
def test_format_change_states_what_is_on_record(fields, expected):
    reference = ObjectReference(kind="Deployment", name="api", namespace="geo")
    change = Change(object=reference, field="replicas", **fields)
    assert presentation.format_change(change) == f"Deployment geo/api: replicas {expected}"
