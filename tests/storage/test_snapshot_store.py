"""Tests of snapshot storage and retention."""

import os
import random
from datetime import timedelta

import pytest

from cclh import errors
from cclh.api import meta
from cclh.snapshot import labels
from cclh.storage import snapshot_store
from cclh.storage.settings import RetentionSettings
from tests.support import incident_samples

KEY = meta.NamespacedName("shop", "slow")


def list_stored_keys(tmp_path):
    root = tmp_path / "store"
    return {str(path.relative_to(root)).removesuffix(".zip") for path in root.rglob("*.zip")}


def test_snapshot_round_trips_with_longest_incident_name(snapshots):
    snapshot = incident_samples.make_snapshot()
    loaded = snapshots.load_snapshot(
        snapshots.save_snapshot(meta.NamespacedName("shop", "a." * 126 + "a"), snapshot)
    )
    assert loaded.logs.equals(snapshot.logs)
    assert (loaded.start, loaded.end) == (snapshot.start, snapshot.end)


def test_age_limit_keeps_labeled_snapshots_and_unrelated_files(snapshots, tmp_path):
    unlabeled_key, labeled_key = (
        snapshots.save_snapshot(KEY, incident_samples.make_snapshot()) for _ in range(2)
    )
    snapshots.label_snapshot(labeled_key, "cart", None)
    (tmp_path / "store" / "shop" / "backup.zip").write_text("unrelated file")
    snapshots.apply_retention(meta.get_current_time() + timedelta(days=29))
    assert unlabeled_key in list_stored_keys(tmp_path)
    snapshots.apply_retention(meta.get_current_time() + timedelta(days=31))
    assert list_stored_keys(tmp_path) == {labeled_key, "shop/backup"}
    with pytest.raises(snapshot_store.ObjectNotFoundError):
        snapshots.export_snapshot(unlabeled_key)


def test_size_limit_deletes_oldest_unlabeled_snapshots(tmp_path):
    snapshots = snapshot_store.SnapshotStore(tmp_path / "store", RetentionSettings(megabytes=1))
    large_snapshot = incident_samples.make_snapshot(
        lines=[random.Random(seed).randbytes(1000).hex() for seed in range(280)]
    )
    keys = []
    for hours in (5, 4, 3, 2, 1):
        keys.append(snapshots.save_snapshot(KEY, large_snapshot))
        modified_at = (meta.get_current_time() - timedelta(hours=hours)).timestamp()
        os.utime(tmp_path / "store" / f"{keys[-1]}.zip", (modified_at, modified_at))
        snapshots.label_snapshot(keys[0], "cart", "cpu")
    assert list_stored_keys(tmp_path) == {keys[0], keys[3], keys[4]}


def test_size_limit_reserves_space_for_unlabeled_snapshots(tmp_path):
    snapshots = snapshot_store.SnapshotStore(tmp_path / "store", RetentionSettings(megabytes=1))
    snapshots.write_object("shop/case.zip", bytes(2**21))
    snapshots.label_snapshot("shop/case", "cart", None)
    keys = {snapshots.save_snapshot(KEY, incident_samples.make_snapshot()) for _ in range(2)}
    assert list_stored_keys(tmp_path) == {"shop/case", *keys}


def test_cases_are_listed_by_prefix_and_exempt_from_retention(snapshots):
    cases = [
        labels.Label("shop/campaigns/one/1", "cart-1", "cpu", detail="80%"),
        labels.Label("shop/campaigns/one/2", None),
    ]
    for case in (*cases, cases[0]):
        snapshots.save_case(incident_samples.make_snapshot(), case)
    snapshots.apply_retention(meta.get_current_time() + timedelta(days=31))
    assert snapshots.list_cases("shop/campaigns/one") == cases
    assert snapshots.list_cases("shop") == snapshots.list_cases("payments") == []
    assert snapshots.load_snapshot(cases[1].case).end == incident_samples.NOON


def test_corrupt_zip_raises_input_error(snapshots, tmp_path):
    key = snapshots.save_snapshot(KEY, incident_samples.make_snapshot())
    (tmp_path / "store" / f"{key}.zip").write_bytes(b"partial")
    with pytest.raises(errors.InputError, match="zip"):
        snapshots.load_snapshot(key)


def test_delete_temporary_files_removes_only_partial_writes(snapshots, tmp_path):
    snapshots.write_object("shop/complete.zip", b"complete")
    for name in ("partial.zip#1", "uid.checkpoint#2", "_holdout.json#1", "notes#1"):
        (tmp_path / "store" / "shop" / name).write_text("partial")
    snapshots.delete_temporary_files()
    assert {path.name for path in (tmp_path / "store/shop").iterdir()} == {
        "complete.zip",
        "notes#1",
    }
    with pytest.raises(snapshot_store.ObjectNotFoundError):
        snapshots.load_snapshot("shop/partial")
