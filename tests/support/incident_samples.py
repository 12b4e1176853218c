"""Builders of a minimal snapshot and diagnosis for operator tests."""

from datetime import UTC, datetime, timedelta

import polars as pl

from cclh.api import diagnosis
from cclh.api.incident import Incident
from cclh.operator.incidents import notification_formats
from cclh.snapshot import tables

NOON = datetime(2027, 1, 2, 12, tzinfo=UTC)


def make_snapshot(end=NOON, lines=("request completed",), sources=()):
    """Return a 15-minute snapshot of the pods cart-1 and web-1, with `lines` as cart-1's log."""
    instances = pl.DataFrame(
        {"name": ["cart-1", "web-1"], "kind": ["pod", "pod"], "workload": ["cart", "web"]}
    )
    logs = pl.DataFrame({"time": end, "instance": "cart-1", "line": list(lines)})
    start = end - timedelta(minutes=15)
    return tables.build_snapshot(start, None, end, {"instances": instances, "logs": logs}, sources)


def make_diagnosis(
    verdict=diagnosis.Verdict.CULPRIT_FOUND, evidence_message="CPU rose from 0.1 to 0.9"
):
    """Return a diagnosis whose only suspect is cart-1, with failure type cpu."""
    evidence = diagnosis.Evidence(
        source="metrics", signal="cpu", entity="cart-1", message=evidence_message
    )
    suspect = diagnosis.Suspect(
        name="cart-1",
        kind="pod",
        workload="cart",
        probability=0.93456,
        failure_type="cpu",
        evidence=[evidence],
    )
    return diagnosis.Diagnosis(
        verdict=verdict,
        summary="cart-1 ran out of CPU.",
        onset=NOON - timedelta(minutes=2),
        suspects=[suspect],
        model="sample",
    )


def format_slack_text(diagnosis):
    metadata = {"namespace": "shop", "name": "slow", "uid": "1", "resourceVersion": "1"}
    metadata |= {"generation": 1, "creationTimestamp": NOON}
    incident = Incident(metadata=metadata, status=diagnosis.model_dump())
    return notification_formats.build_slack_payload(incident)["text"]
