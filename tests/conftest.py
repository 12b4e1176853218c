"""Process-wide settings, the order of test files, and fixtures for all tests."""

import gc
import os
from pathlib import Path

import hypothesis
import pytest

from cclh.utils.torch_startup import block_triton_import

# The tensors are too small to gain from more threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already occupy every core
    os.environ.setdefault("POLARS_MAX_THREADS", "1")
block_triton_import()  # as the commands do

# The slowest files, in descending order of duration. They run first, so that no pytest-xdist worker
# starts one while the others are about to finish. pytest-xdist needs `--no-loadscope-reorder`.
SLOW_FILES = (
    "tests/test_accuracy.py",
    "tests/evaluation/test_regression_suite.py",
    "tests/training/test_trainer.py",
    "tests/cli/test_train.py",
    "tests/training/test_distributed.py",
    "tests/operator/models/test_job_worker.py",
    "tests/pubsub/training/test_recipes.py",
    "tests/evaluation/test_runner.py",
    "tests/test_packaging.py",
)

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    max_examples=40,
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Exclude the objects that imports create, mostly torch's, from garbage collection."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    """Move the tests of `SLOW_FILES` to the front. The sort is stable."""
    ranks = {path: rank for rank, path in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.nodeid.partition("::")[0], len(ranks)))


@pytest.fixture(scope="session", autouse=True)
def temporary_feature_cache(tmp_path_factory):
    """Keeps `cclh train` from writing to the user's cache directory."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def reduced_rehearsal(monkeypatch):
    """Simulates one case per failure type, for a parent whose rehearsal inputs are not stored."""
    monkeypatch.setattr("cclh.training.rehearsal_inputs._CASES_PER_TYPE", 1)


@pytest.fixture
def reduced_layer_fit(monkeypatch):
    """Limits L-BFGS on the cluster-specific layer, for tests that do not measure accuracy."""
    monkeypatch.setattr("cclh.training.cluster_specific._MAX_ITERATIONS", 2)


@pytest.fixture(scope="session")
def shared():
    """The directory `../shared`, with third-party cases and recorded responses."""
    directory = Path(__file__).resolve().parents[2] / "shared"
    if not directory.is_dir():
        pytest.skip("needs the outside material in ../shared")
    return directory
