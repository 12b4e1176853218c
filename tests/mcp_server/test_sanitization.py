"""Tests that any text in a result is printable, masked and within its schema's bounds."""

from hypothesis import given
from hypothesis import strategies as st

from cclh.api.causes import Cause, IncidentSymptom
from cclh.api.diagnosis import MAX_MESSAGE_LENGTH, DataIssue
from cclh.mcp_server.results import DiagnosisResult
from cclh.mcp_server.sanitization import sanitize_result
from tests.support.incident_samples import NOON, make_diagnosis


def make_result(diagnosis, entities=()):
    window = {"start": NOON, "end": NOON}
    return DiagnosisResult(diagnosis_id="0", window=window, diagnosis=diagnosis, entities=entities)


@given(st.text("a \n\x1b\u202e\u200b\U000e0041", min_size=1, max_size=60))
def test_escaped_text_is_printable_and_satisfies_schema(text):
    diagnosis = make_diagnosis(evidence_message=text * 20)
    diagnosis.symptom = IncidentSymptom(entity=text * 4)
    diagnosis.data_issues = [DataIssue(source=text, reason="NoValues", message=text, blocking=True)]
    result = sanitize_result(make_result(diagnosis))
    assert DiagnosisResult.model_validate_json(result.model_dump_json()) == result
    assert result.model_dump_json().isprintable()
    assert len(result.diagnosis.suspects[0].evidence[0].message) <= MAX_MESSAGE_LENGTH


def test_truncation_is_reported_and_long_command_is_omitted():
    diagnosis = make_diagnosis(evidence_message="word " * 1000)
    diagnosis.suspects[0].cause = Cause(
        reason="OOMKilled", message="a", next_step="b", command="kubectl get " + "pod " * 200
    )
    result = sanitize_result(make_result(diagnosis))
    assert result.diagnosis.suspects[0].cause.command is None
    assert result.truncated == [
        "Long text was cut in diagnosis.suspects[0].cause.command and "
        "diagnosis.suspects[0].evidence[0].message."
    ]


def test_kubernetes_name_that_resembles_secret_stays_usable():
    name = "worker-4111-1111-1111-1111"
    result = sanitize_result(make_result(make_diagnosis(), [name, "token=abcdef123456"]))
    assert result.entities[0] == name
    assert "abcdef123456" not in result.entities[1]
