"""Tests of migrating diagnoses that 0.1.0 stored."""

from pathlib import Path

import pytest

from cclh.api import migrations
from cclh.api.diagnosis import Evidence
from cclh.diagnosis import engine
from cclh.model.serialization import load_model
from cclh.reports.rendering import render_report
from cclh.snapshot import serialization
from tests.support import incident_samples

RECORDING_DIRECTORY = Path(__file__).parents[2] / "examples" / "recording"


def replace_evidence(diagnosis, items):
    suspect = diagnosis.suspects[0].model_copy(update={"evidence": items})
    return diagnosis.model_copy(update={"suspects": [suspect]})


def test_migrated_diagnosis_renders_same_report():
    snapshot = serialization.read_snapshot(RECORDING_DIRECTORY)
    diagnosis = engine.diagnose_snapshot(snapshot, load_model())
    current_evidence = diagnosis.suspects[0].evidence
    old_evidence = [
        item.model_copy(update={"measure": None, "operation": None}) for item in current_evidence
    ]
    assert old_evidence != current_evidence
    migrated = migrations.migrate_diagnosis(replace_evidence(diagnosis, old_evidence))
    assert render_report(snapshot, migrated, "html") == render_report(
        snapshot, replace_evidence(diagnosis, current_evidence), "html"
    )
    assert migrations.migrate_diagnosis(diagnosis) == diagnosis


@pytest.mark.parametrize(
    ("source", "signal", "measure", "operation"),
    [
        ("spans", "self time of GET /list of items", "self time", "GET /list of items"),
        ("spans", "share of requests", "share of requests", None),
        ("spans", "share of requests of GET /", "share of requests", "GET /"),
        ("spans", "GET /cart to cart", "step", "GET /cart"),
        ("logs", "share of error lines", "share of error lines", None),
        ("logs", "share of <*> lost", "step", None),
        ("metrics", "duration", None, None),
    ],
)
def test_migrate_diagnosis_derives_measure_from_signal(source, signal, measure, operation):
    old_evidence = Evidence(source=source, signal=signal, entity="cart-0", message="")
    (item,) = (
        migrations.migrate_diagnosis(
            replace_evidence(incident_samples.make_diagnosis(), [old_evidence])
        )
        .suspects[0]
        .evidence
    )
    assert (item.measure, item.operation) == (measure, operation)
