"""Labeled cases of one small system, with failure types that the shipped model lacks."""

import itertools

from cclh.evaluation.datasets import read_dataset
from cclh.snapshot.labels import Label, write_labels
from cclh.snapshot.serialization import write_snapshot
from cclh.storage.dataset_keys import get_dataset_prefix
from cclh.storage.settings import RetentionSettings
from cclh.storage.snapshot_store import SnapshotStore
from tests.support.snapshot_builders import make_baseline_metrics, make_snapshot

DATASET_NAME = "labeled"
PODS = ("front-1", "api-1", "api-2", "db-1")
# The metric family that each custom failure type raises.
CUSTOM_TYPE_FAMILIES = {"spin": "cpu", "bloat": "memory"}

_FAULT_LEVELS = {"cpu": 1.0, "memory": 1e9}
_HEALTHY_CASE_COUNT = 5


def make_fault_snapshot(pod, family, factor=1, **snapshot_arguments):
    """Return a snapshot in which the `cpu` or `memory` metric of `pod` rises at the onset."""
    series_name = f"{pod.replace('-', '_')}_{family}"
    metrics = make_baseline_metrics(**{series_name: _FAULT_LEVELS[family] * factor})
    return make_snapshot(metrics=metrics, **snapshot_arguments)


def make_healthy_snapshot(**snapshot_arguments):
    return make_snapshot(metrics=make_baseline_metrics(), **snapshot_arguments)


def generate_labeled_cases():
    """Yield (snapshot, label) for 16 faults and 5 healthy windows.

    The operator holds out one pod of each failure type and two healthy windows.
    """
    end_times = itertools.count(180)  # distinct, so that every case has a distinct fingerprint
    for pod, failure_type, factor in itertools.product(PODS, CUSTOM_TYPE_FAMILIES, (1, 2)):
        family = CUSTOM_TYPE_FAMILIES[failure_type]
        snapshot = make_fault_snapshot(pod, family, factor, end=next(end_times))
        yield snapshot, Label(f"{pod}-{failure_type}-{factor}", pod, failure_type)
    for index in range(_HEALTHY_CASE_COUNT):
        snapshot = make_healthy_snapshot(onset=-30 * index, end=next(end_times))
        yield snapshot, Label(f"healthy-{index}", None)


def store_labeled_cases(storage_directory, namespace):
    """Store the cases of `generate_labeled_cases` as DATASET_NAME in an operator's storage."""
    store = SnapshotStore(storage_directory, RetentionSettings())
    key_prefix = get_dataset_prefix(namespace, DATASET_NAME)
    for snapshot, label in generate_labeled_cases():
        store.save_case(snapshot, Label(f"{key_prefix}/{label.case}", label.culprit, label.fault))


def write_dataset(directory, labeled_snapshots):
    """Write the (snapshot, label) pairs as a data set in `directory`, and return its cases."""
    labels = []
    for snapshot, label in labeled_snapshots:
        write_snapshot(snapshot, directory / label.case)
        labels.append(label)
    write_labels(labels, directory)
    return read_dataset(directory)
