"""Tests of labeling a snapshot from spec.confirmed."""

import io
import zipfile

import pytest

from cclh.api import incident
from cclh.snapshot.labels import read_labels
from cclh.snapshot.serialization import read_snapshot


@pytest.fixture
def reconcile(api, start):
    api.create_object("slow")
    reconcile = start()
    reconcile("slow")
    return lambda: reconcile("slow")


def list_labeled_keys(tmp_path):
    paths = (tmp_path / "store").rglob("*.labels.csv")
    return [str(path.relative_to(tmp_path / "store")).removesuffix(".labels.csv") for path in paths]


def test_confirmation_labels_snapshot_without_collecting(
    api, reconcile, backends, snapshots, tmp_path
):
    api.edit_object("slow", confirmed={"culprit": "web", "failureType": "memory"})
    reconcile()
    assert api.get_condition("slow", "Labelled")["status"] == "True"
    assert api.get_condition("slow", "Ready")["observedGeneration"] == 2
    assert len(backends.requests) == 1
    zip_content = snapshots.export_snapshot(api.get_status("slow")["snapshot"]["key"])
    zipfile.ZipFile(io.BytesIO(zip_content)).extractall(tmp_path / "set")
    (label,) = read_labels(tmp_path / "set")
    assert (label.culprit, label.fault) == ("web", "memory")
    assert read_snapshot(tmp_path / "set" / label.case).instances.height == 2


def test_unknown_culprit_is_rejected(api, reconcile, tmp_path):
    api.edit_object("slow", confirmed={"culprit": "wbe"})
    reconcile()
    assert api.get_condition("slow", "Labelled")["reason"] == "UnknownCulprit"
    assert list_labeled_keys(tmp_path) == []


def test_label_stays_on_snapshot_after_rerun_and_correction(api, reconcile, tmp_path):
    first_key = api.get_status("slow")["snapshot"]["key"]
    api.edit_object("slow", confirmed={"culprit": "web"})
    reconcile()
    api.annotate_object("slow", {incident.RERUN: "1"})
    reconcile()
    assert list_labeled_keys(tmp_path) == [first_key]
    api.edit_object("slow", confirmed={"culprit": "cart-1"})
    reconcile()
    assert list_labeled_keys(tmp_path) == [first_key]
    assert "cart-1" in (tmp_path / "store" / f"{first_key}.labels.csv").read_text()
    for confirmed in (None, {"culprit": "cart-1"}):
        api.edit_object("slow", confirmed=confirmed)
        reconcile()
    assert list_labeled_keys(tmp_path) == [first_key] != [api.get_status("slow")["snapshot"]["key"]]


def test_suspended_incident_is_labeled(api, reconcile, tmp_path):
    api.edit_object("slow", suspend=True, confirmed={"culprit": "web"})
    reconcile()
    assert list_labeled_keys(tmp_path) == [api.get_status("slow")["snapshot"]["key"]]


def test_removing_confirmation_deletes_label(api, reconcile, tmp_path):
    api.edit_object("slow", confirmed={"culprit": "web"})
    reconcile()
    api.edit_object("slow", confirmed=None)
    reconcile()
    assert (list_labeled_keys(tmp_path), api.get_condition("slow", "Labelled")) == ([], None)


def test_expired_snapshot_sets_labelled_reason_snapshot_gone(api, reconcile, tmp_path):
    next((tmp_path / "store").rglob("*.zip")).unlink()
    api.edit_object("slow", confirmed={"culprit": "web"})
    assert reconcile() is None
    assert api.get_condition("slow", "Labelled")["reason"] == "SnapshotGone"
