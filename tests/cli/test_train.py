"""Tests of `cclh train`, combined with `simulate`, `evaluate` and `diagnose`."""

import pytest

from cclh.errors import InputError
from cclh.model.serialization import load_model
from cclh.snapshot.labels import Label
from cclh.snapshot.serialization import write_snapshot
from tests.support.labeled_cases import (
    CUSTOM_TYPE_FAMILIES,
    PODS,
    make_fault_snapshot,
    make_healthy_snapshot,
    write_dataset,
)
from tests.support.learning_commands import invoke_cclh, read_json_records
from tests.support.snapshot_builders import make_snapshot, make_timestamp


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The directory of 16 training and 8 test cases, labeled with pods and custom failure types."""
    directory = tmp_path_factory.mktemp("dataset")
    labeled_snapshots = [
        (
            make_fault_snapshot(pod, family, factor),
            Label(f"{pod}-{failure_type}-{factor}", pod, failure_type, split),
        )
        for pod in PODS
        for failure_type, family in CUSTOM_TYPE_FAMILIES.items()
        for factor, split in ((1, "train"), (2, "train"), (1.5, "test"))
    ]
    write_dataset(directory, labeled_snapshots)
    return directory


def generate_event_cases():
    """Yield cases with only events, whose reasons the shipped model does not have."""
    for pod in PODS:
        affected_pod = "api-1" if pod == "db-1" else "db-1"
        split = "test" if pod == "api-2" else "train"
        for reason, failure_type in (("QueueFull", "queue"), ("CertExpired", "tls")):
            time = make_timestamp(5)
            snapshot = make_snapshot(events=[(time, pod, reason), (time, affected_pod, "Degraded")])
            yield snapshot, Label(f"{pod}-{failure_type}", pod, failure_type, split)


@pytest.mark.usefixtures("reduced_layer_fit")
def test_train_on_simulated_dataset_is_deterministic(tmp_path):
    invoke_cclh("simulate", "--out", tmp_path / "data", "--cases", 6, "--seed", 3)
    for name in ("first", "second"):
        result = invoke_cclh(
            "train", tmp_path / "data", "--out", tmp_path / name, "--scratch", "--epochs", 2
        )
        assert "epoch 2/2" in result.stderr
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_fine_tuning_learns_custom_types_and_pods_without_false_alarm(dataset, tmp_path):
    model_path = tmp_path / "model.safetensors"
    invoke_cclh("train", dataset, "--out", model_path, "--epochs", 10)
    inherited_types = load_model().config.failure_types
    assert load_model(model_path).config.failure_types == ("bloat", "spin", *inherited_types)
    [scores] = read_json_records("evaluate", dataset, "--model", model_path)
    assert (scores["cases"], scores["exactHr1"], scores["f1"]) == (8, 1, 1)

    write_snapshot(make_healthy_snapshot(), tmp_path / "healthy")
    healthy, faulty = read_json_records(
        "diagnose", tmp_path / "healthy", dataset / "api-2-spin-1.5", "--model", model_path
    )
    assert (healthy["verdict"], faulty["verdict"]) == ("NoAnomaly", "CulpritFound")
    assert (faulty["suspects"][0]["name"], faulty["suspects"][0]["kind"]) == ("api-2", "pod")


def test_paper_preset_learns_its_training_system(dataset, tmp_path):
    model_path = tmp_path / "model.safetensors"
    invoke_cclh("train", dataset, "--out", model_path, "--preset", "paper", "--epochs", 10)
    config = load_model(model_path).config
    assert (config.hidden, config.gru_layers, config.graph_layers) == (256, 3, 2)
    [scores] = read_json_records("evaluate", dataset, "--model", model_path)
    assert scores["hr1"] >= 0.75
    assert scores["f1"] >= 0.75


def test_custom_event_reasons_are_learned_and_inherited(tmp_path):
    write_dataset(tmp_path, generate_event_cases())
    parent_path, child_path = tmp_path / "parent", tmp_path / "child"
    invoke_cclh("train", tmp_path, "--out", parent_path)
    invoke_cclh("train", tmp_path, "--out", child_path, "--from", parent_path, "--epochs", 1)
    for model_path in (parent_path, child_path):
        [scores] = read_json_records("evaluate", tmp_path, "--model", model_path)
        assert (scores["cases"], scores["exactHr1"], scores["f1"]) == (2, 1, 1)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--without", "calls"], "--without changes the network, so it needs --scratch"),
        (["--no-hypergraph"], "--no-hypergraph changes the network, so it needs --scratch"),
        (["--from", "parent", "--scratch"], "mutually exclusive"),
    ],
)
def test_train_rejects_conflicting_flags(dataset, tmp_path, flags, expected_message):
    with pytest.raises(InputError, match=expected_message):
        invoke_cclh("train", dataset, "--out", tmp_path / "model", *flags)


@pytest.mark.parametrize("arguments", [["x", "--namespace", "y"], ["x", "--onset", "5m"]])
def test_diagnose_rejects_live_options_with_snapshots(arguments):
    with pytest.raises(InputError, match="--namespace"):
        invoke_cclh("diagnose", *arguments)
