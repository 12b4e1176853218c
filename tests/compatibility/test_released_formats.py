"""Files and resources that released versions wrote must open with the same results.

`data/0.1.0` was written by commit 7eab609 and `data/0.2.0` by commit 6175f19, from simulated
systems, with a hidden size of 8 to keep the models small. `expected.json` holds that commit's own
output. Never regenerate these files: add a directory for each new release.
"""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from cclh.api import crd_generation
from cclh.cli import main
from cclh.snapshot import labels, serialization, tables
from cclh.storage.settings import RetentionSettings
from cclh.storage.snapshot_store import SnapshotStore

DATA_DIRECTORY = Path(__file__).with_name("data")
RELEASES = ("0.1.0", "0.2.0")
RESOURCE_KINDS = {kind.plural: kind for kind in crd_generation.KINDS}


def read_json(release, file_name):
    text = (DATA_DIRECTORY / release / file_name).read_text("utf-8")
    return json.loads(text.replace('+00:00"', 'Z"'))  # two spellings of one UTC time


def run_cli(*arguments):
    result = CliRunner().invoke(main.app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def run_cli_for_json(*arguments):
    output = run_cli(*arguments, "--output", "json").stdout
    return [json.loads(line) for line in output.splitlines()]


def assert_contains(actual, expected, path="$"):
    """Assert that `actual` has every value of `expected`. Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual.get(key), value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, value in enumerate(expected):
            assert_contains(actual[index], value, f"{path}[{index}]")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=1e-3), path
    else:
        assert actual == expected, path


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("release", RELEASES)
def test_stored_model_gives_stored_diagnoses_on_stored_snapshots(release, preset):
    directory = DATA_DIRECTORY / release
    expected = read_json(release, "expected.json")[preset]
    snapshots = [directory / "dataset" / case for case in expected]
    diagnoses = run_cli_for_json(
        "diagnose", *snapshots, "--model", directory / f"{preset}.safetensors"
    )
    assert_contains(diagnoses, list(expected.values()))


def test_stored_detector_gives_stored_alarms(monkeypatch):
    monkeypatch.chdir(DATA_DIRECTORY / "0.2.0")
    results = run_cli_for_json("pubsub", "detect", "runs", "--model", "detector.safetensors")
    assert_contains(results, read_json("0.2.0", "expected.json")["detector"])


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.usefixtures("reduced_rehearsal", "reduced_layer_fit")
def test_training_resumes_from_stored_checkpoint(preset, tmp_path):
    directory = DATA_DIRECTORY / "0.2.0"
    shutil.copy(directory / f"resumed-{preset}.safetensors.checkpoint", tmp_path)
    progress = run_cli(
        *("train", directory / "dataset", "--from", directory / f"{preset}.safetensors"),
        *("--epochs", 3, "--out", tmp_path / f"resumed-{preset}.safetensors"),
    ).stderr
    assert "epoch 3/3" in progress
    assert "epoch 2/3" not in progress


@pytest.mark.parametrize(
    ("release", "key_prefix", "case_index"),
    [("0.1.0", "shop", 1), ("0.2.0", "shop", 1), ("0.2.0", "shop/datasets/first", 0)],
)
def test_stored_case_loads_with_its_label_and_all_rows(release, key_prefix, case_index):
    dataset = DATA_DIRECTORY / release / "dataset"
    expected_label = labels.read_labels(dataset)[case_index]
    expected_snapshot = serialization.read_snapshot(dataset / expected_label.case)
    snapshot_store = SnapshotStore(DATA_DIRECTORY / release / "storage", RetentionSettings())
    [label] = snapshot_store.list_cases(key_prefix)
    snapshot = snapshot_store.load_snapshot(label.case)
    assert (label.culprit, label.fault) == (expected_label.culprit, expected_label.fault)
    assert snapshot.metrics.height
    for table_name in tables.LAYOUTS:
        assert snapshot.get_table(table_name).equals(expected_snapshot.get_table(table_name))


@pytest.mark.parametrize(
    ("release", "plural"),
    [(release, plural) for release in RELEASES for plural in read_json(release, "resources.json")],
)
def test_stored_resources_keep_every_field(release, plural):
    resource_kind = RESOURCE_KINDS[plural]
    for body in read_json(release, "resources.json")[plural]:
        for field, model in (("spec", resource_kind.spec), ("status", resource_kind.status)):
            parsed = model.model_validate(body[field])
            assert_contains(parsed.model_dump(mode="json"), body[field], f"{plural}.{field}")
