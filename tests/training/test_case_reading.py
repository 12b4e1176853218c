"""Tests of reading cases into the example store, through the feature cache and worker processes."""

import dataclasses
import os
import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from cclh.evaluation.datasets import Case
from cclh.model.config import ModelConfig
from cclh.model.exemplars import flatten_inputs
from cclh.training import case_reading, feature_cache, trainer
from cclh.training.example_store import decode_example, encode_example
from cclh.training.examples import build_examples
from tests.support.training import EpochRecorder

CONFIG = ModelConfig(
    format=2,
    preset="default",
    hidden=8,
    gru_layers=1,
    graph_layers=1,
    failure_types=(),
    names_workloads=False,
)


@pytest.fixture
def built_cases(monkeypatch):
    """The cases whose examples were built, as opposed to read from the cache."""
    cases = []

    def record_and_build(case, *arguments):
        cases.append(case)
        return build_examples(case, *arguments)

    monkeypatch.setattr(case_reading, "build_examples", record_and_build)
    return cases


@pytest.fixture
def case(small_dataset, tmp_path):
    """A copy of one case, which a test may modify."""
    original = small_dataset[0]
    shutil.copytree(original.directory, tmp_path / "dataset" / original.label.case)
    return Case(tmp_path / "dataset", original.label)


@pytest.fixture
def cache_directory(tmp_path):
    return tmp_path / "cache"


def read_cases(cases, cache_directory=None, config=CONFIG, include_baselines=False, worker_count=1):
    cache = feature_cache.open_cache(cache_directory)
    return list(case_reading.read_examples(cases, config, include_baselines, worker_count, cache))


def test_decode_example_inverts_encode_example(case):
    [example] = build_examples(case, CONFIG)
    example = dataclasses.replace(example, is_workload_label=True, second_culprit=2)
    decoded = decode_example(encode_example(example))
    np.testing.assert_equal(flatten_inputs(decoded.inputs), flatten_inputs(example.inputs))
    np.testing.assert_equal(vars(decoded) | {"inputs": None}, vars(example) | {"inputs": None})
    assert decoded.inputs.local.names == example.inputs.local.names != []


def test_cache_hit_needs_same_content_but_not_same_name(case, cache_directory, built_cases):
    expected = read_cases([case], cache_directory)
    renamed = Case(case.dataset, dataclasses.replace(case.label, case="renamed"))
    case.directory.rename(renamed.directory)
    assert read_cases([renamed], cache_directory) == expected
    assert built_cases == [case]


@pytest.mark.parametrize("change", ["content", "label", "config", "baselines", "code", "damage"])
def test_cache_misses_after_change(change, case, cache_directory, built_cases, monkeypatch):
    read_cases([case], cache_directory)
    arguments = {}
    match change:
        case "content":
            with (case.directory / "snapshot.json").open("a") as header:
                header.write("\n")
        case "label":
            case = Case(case.dataset, dataclasses.replace(case.label, culprit="db-1"))
        case "config":
            arguments["config"] = CONFIG.model_copy(update={"without": ("calls",)})
        case "baselines":
            arguments["include_baselines"] = True
        case "code":
            monkeypatch.setattr(feature_cache, "_compute_code_digest", lambda: "another version")
        case "damage":
            [path] = cache_directory.iterdir()
            path.write_bytes(path.read_bytes()[:-9])
    actual = read_cases([case], cache_directory, **arguments)
    assert len(built_cases) == 2
    assert actual == read_cases([case], **arguments)


def test_cache_evicts_least_recently_used_entry(cache_directory, monkeypatch):
    content = feature_cache.pack_entry([b"example"])
    monkeypatch.setattr(feature_cache, "MAX_CACHE_BYTES", 2 * len(content))
    cache = feature_cache.open_cache(cache_directory)
    cache.write_entry("first", content)
    cache.write_entry("second", content)
    os.utime(cache_directory / "second.examples", (1, 1))
    os.utime(cache_directory / "first.examples", (0, 0))
    cache.record_hit("first")
    feature_cache.open_cache(cache_directory).write_entry("third", content)
    assert {path.stem for path in cache_directory.iterdir()} == {"first", "third"}


def test_cache_is_used_only_if_private(case, cache_directory, built_cases):
    read_cases([case], cache_directory)
    assert cache_directory.stat().st_mode & 0o777 == 0o700
    cache_directory.chmod(0o777)
    read_cases([case], cache_directory)
    assert len(built_cases) == 2


def test_unusable_cache_directory_is_ignored(case):
    assert read_cases([case], case.directory / "snapshot.json" / "cache") == read_cases([case])


def test_workers_return_same_examples_in_order(small_dataset, built_cases, monkeypatch):
    monkeypatch.setattr(case_reading, "_MIN_SECONDS_PER_WORKER", 1e-9)
    actual = read_cases(small_dataset, worker_count=2)
    assert len(built_cases) < len(small_dataset)
    assert actual == read_cases(small_dataset)


def test_workers_do_not_import_torch():
    script = f"import sys, {case_reading.__name__}; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_memory_does_not_grow_with_number_of_cases(case, cache_directory):
    options = trainer.TrainingOptions(cache_directory=cache_directory)

    def measure_peak_bytes(case_count):
        tracemalloc.start()
        with trainer.open_examples([case] * case_count, CONFIG, options, EpochRecorder()) as store:
            assert sum(example.is_fault for example in store) == case_count
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    [example_contents] = read_cases([case], cache_directory, include_baselines=True)
    assert measure_peak_bytes(60) - measure_peak_bytes(10) < 5 * sum(map(len, example_contents))
