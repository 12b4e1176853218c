"""A data set for the training tests."""

import pytest

from cclh.snapshot.labels import Label
from tests.support.labeled_cases import make_fault_snapshot, make_healthy_snapshot, write_dataset


@pytest.fixture(scope="session")
def small_dataset(tmp_path_factory):
    """The cases of a CPU and a memory fault in each of three pods, and of one healthy window."""
    labeled_snapshots = [
        (make_fault_snapshot(pod, family), Label(f"{pod}-{family}", pod, family))
        for pod in ("front-1", "api-1", "db-1")
        for family in ("cpu", "memory")
    ]
    labeled_snapshots.append((make_healthy_snapshot(), Label("healthy", None)))
    return write_dataset(tmp_path_factory.mktemp("dataset"), labeled_snapshots)
