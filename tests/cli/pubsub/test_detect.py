"""Tests of `cclh pubsub train` and `detect`."""

import json

import pytest

from cclh.errors import InputError
from cclh.model.serialization import SHIPPED_MODEL_PATH
from cclh.pubsub.execution import csv_writer, executor
from cclh.pubsub.graph import generator
from cclh.pubsub.model import detector
from tests.support.learning_commands import invoke_cclh


def invoke_pubsub(*arguments):
    return invoke_cclh("pubsub", *arguments).stdout


@pytest.fixture(scope="module")
def sweep_directory(chain, tmp_path_factory):
    root = tmp_path_factory.mktemp("swept")
    for directory, node, kind, inject_at in [
        ("a", 0, "crash", 200),
        ("a", 0, "crash", 250),
        ("b", 0, "drop_publish", 220),
        ("c<i>", 1, "crash", 230),
    ]:
        run = executor.Run(
            chain, [generator.generate_fault(chain, node, kind, inject_at)], 500, inject_at
        )
        csv_writer.write_features(
            chain, run, root / directory / f"node_feature_inject_at_{inject_at}.csv"
        )
        csv_writer.write_pairs(
            [(node, inject_at)], root / directory / f"fault_label_inject_at_{inject_at}.csv"
        )
        csv_writer.write_pairs(chain.edges, root / directory / "edge_index.csv")
    return root


def test_detect_classifies_runs_by_training_overlap(sweep_directory, tmp_path):
    model, report = tmp_path / "model.safetensors", tmp_path / "report.html"
    output = invoke_pubsub(
        "train", sweep_directory / "a/node_feature_inject_at_200.csv", "--out", model, "--epochs", 1
    )
    assert "training run" in output
    assert "Confusion" in output
    text = invoke_pubsub(
        "detect", sweep_directory, "--model", model, "-o", "json", "--report", report
    )
    lines = [json.loads(line) for line in text.splitlines()]
    assert [(line["question"], line["alarms"][0]["node"]) for line in lines] == [
        ("training run", "source"),
        ("same fault, other run", "source"),
        ("unseen fault", "source"),
        ("unseen fault and node", "relay"),
    ]
    assert min(line["f1"] for line in lines) > 0.9
    assert "c&lt;i&gt;" in report.read_text()


def test_article_recipe_is_configurable_and_deterministic(sweep_directory, tmp_path):
    flags = "--recipe article --convolution gat --undirected --gru none --every 20 --epochs 2"
    for name in "xy":
        invoke_pubsub("train", sweep_directory / "b", "--out", tmp_path / name, *flags.split())
    assert (tmp_path / "x").read_bytes() == (tmp_path / "y").read_bytes()
    config = detector.load_detector(tmp_path / "x").description
    assert (config.inputs, config.every) == ("counters", 20)
    assert config.architecture.model_dump() == {
        "features": 9,
        "convolution": "gat",
        "directed": False,
        "gru": "none",
        "width": 18,
        "recipe": "article",
    }


def test_unlabeled_run_has_alarms_and_no_scores(sweep_directory, tmp_path):
    run = tmp_path / "features.csv"
    run.write_bytes((sweep_directory / "a/node_feature_inject_at_200.csv").read_bytes())
    edges = ("--edge_index", sweep_directory / "a/edge_index.csv")
    [line] = invoke_pubsub("detect", run, *edges).splitlines()
    assert "source at 2" in line
    assert "false" not in line
    with pytest.raises(InputError, match="no run has a labelled fault"):
        invoke_pubsub("train", run, *edges, "--out", tmp_path / "model")


def test_detect_rejects_diagnosis_model(sweep_directory):
    with pytest.raises(InputError, match="another kind of file"):
        invoke_pubsub("detect", sweep_directory, "--model", SHIPPED_MODEL_PATH)
