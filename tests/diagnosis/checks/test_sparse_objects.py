"""Tests that the checks accept valid objects from which any optional field is absent."""

import contextlib
import random
from dataclasses import replace

import msgspec
import pytest

from cclh.diagnosis.checks.registry import run_checks
from cclh.snapshot.objects.trimming import ObjectTrimmer
from cclh.snapshot.serialization import read_snapshot

CASES = ["web-oom", "web-quota", "web-pending-cpu", "web-secret-key", "web-cronjob-fails"]


def drop_fields(value, rng):
    if isinstance(value, dict):
        return {key: drop_fields(item, rng) for key, item in value.items() if rng.random() > 0.05}
    return [drop_fields(item, rng) for item in value] if isinstance(value, list) else value


def build_sparse_objects(objects, rng):
    trimmer, sparse_objects = ObjectTrimmer(), []
    for item in objects:
        with contextlib.suppress(msgspec.ValidationError):  # a required field was dropped
            sparse_objects.append(trimmer.trim_object(drop_fields(item, rng), item["kind"]))
    return tuple(sparse_objects)


@pytest.mark.parametrize("case", CASES)
def test_findings_are_complete_whichever_fields_are_absent(shared, case):
    snapshot, rng = read_snapshot(shared / "cases/lab-incidents" / case), random.Random(case)
    findings = [
        finding
        for _ in range(8)
        for finding in run_checks(
            replace(snapshot, objects=build_sparse_objects(snapshot.objects, rng))
        )
    ]
    assert findings
    for finding in findings:
        assert finding.cause.message
        assert "None" not in finding.explanation
        assert not finding.since or finding.since.year == snapshot.end.year
