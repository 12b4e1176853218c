import contextlib
import shutil
from pathlib import Path

import pytest

from tests.support.user_cluster import UserCluster

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture
def copy_example(tmp_path):
    """A function that copies an example snapshot into the directory `tmp_path/snapshots`."""

    def copy_snapshot(name, destination=None):
        return shutil.copytree(EXAMPLES / name, tmp_path / "snapshots" / (destination or name))

    return copy_snapshot


@pytest.fixture
def cluster(monkeypatch):
    monkeypatch.setattr("cclh.console.sources.object_cache.WATCH_SECONDS", 0.05)
    with contextlib.closing(UserCluster()) as server:
        yield server


@pytest.fixture
def kubeconfig(cluster, tmp_path):
    return cluster.write_kubeconfig(tmp_path / "kubeconfig")
