"""Stores each namespace's held-out split, which its RCAModels and adaptive campaigns share."""

import dataclasses
import threading
from collections.abc import Sequence

from cclh.evaluation import holdout
from cclh.snapshot.labels import Label
from cclh.storage import snapshot_store

# Two controllers read, extend and write the assignments. Only the leader runs controllers.
_lock = threading.Lock()


def assign_splits(
    storage: snapshot_store.SnapshotStore, namespace: str, labels: Sequence[Label]
) -> list[Label]:
    """Return `labels` with `split` set to `test` or None. An assignment never changes."""
    path = f"{namespace}/models/_holdout.json"
    with _lock:
        try:
            assignments = holdout.HoldoutAssignments.model_validate_json(storage.read_object(path))
        except snapshot_store.ObjectNotFoundError:
            assignments = holdout.HoldoutAssignments()
        assignments.add_labels(labels)
        storage.write_object(path, assignments.model_dump_json().encode())
    return [
        dataclasses.replace(label, split="test" if assignments.is_held_out(label) else None)
        for label in labels
    ]
