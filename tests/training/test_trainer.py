"""Tests of what a trained model inherits from its parent, and of resuming a training."""

from collections import defaultdict

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cclh.evaluation.case_results import evaluate_case
from cclh.model.exemplars import decode_exemplars
from cclh.model.serialization import load_model, save_model
from cclh.training import inheritance, loop, trainer
from tests.support.labeled_cases import generate_labeled_cases, write_dataset
from tests.support.training import EpochRecorder, train_model


@pytest.fixture(scope="module")
def cases_by_type(tmp_path_factory):
    """Eight cases each of `spin`, a CPU fault, and of `bloat`, a memory fault."""
    cases = defaultdict(list)
    for case in write_dataset(tmp_path_factory.mktemp("cases"), generate_labeled_cases()):
        cases[case.label.fault].append(case)
    return cases


@pytest.fixture(scope="module")
def shipped_model():
    return load_model()


def predict_types(model, cases):
    return {evaluate_case(case, model, "given").predicted_type for case in cases}


def reload_model(model, directory):
    save_model(model, directory / "model")
    return load_model(directory / "model")


def test_fine_tuning_retains_custom_type_of_parent(cases_by_type, shipped_model, tmp_path):
    bloat_cases, spin_cases = cases_by_type["bloat"], cases_by_type["spin"]
    parent = train_model(bloat_cases[:6], parent_model=shipped_model, epochs=10)
    parent = reload_model(parent, tmp_path)
    assert predict_types(parent, bloat_cases[6:]) == {"bloat"}

    child = train_model(spin_cases[:6], parent_model=parent)
    assert predict_types(child, spin_cases[6:]) == {"spin"}
    assert predict_types(child, bloat_cases[6:]) == {"bloat"}
    exemplars = decode_exemplars(child.exemplar_tensors, child.config)
    assert {exemplar.failure_type for exemplar in exemplars} == {"bloat", "spin", None}


def test_paper_preset_inherits_failure_types(cases_by_type, tmp_path):
    options = {"preset": "paper", "epochs": 1}
    parent = reload_model(train_model(cases_by_type["bloat"][:3], **options), tmp_path)
    child = train_model(cases_by_type["spin"][:3], parent_model=parent, **options)
    assert child.config.failure_types == ("spin", "bloat")


def test_portable_training_stores_no_exemplars(small_dataset, cases_by_type, tmp_path):
    """Follows the two steps of `make model`."""
    options = {"portable": True, "epochs": 1}
    parent = train_model(small_dataset[:2], **options)
    child = train_model(cases_by_type["bloat"][:2], parent_model=parent, **options)
    assert parent.exemplar_tensors == child.exemplar_tensors == {}
    save_model(child, tmp_path / "child")
    assert (tmp_path / "child").stat().st_size < 5_000_000


@pytest.mark.usefixtures("reduced_layer_fit")
def test_half_precision_loss_is_close_to_single_precision(
    small_dataset, shipped_model, monkeypatch
):
    """Uses the CPU's autocast in place of CUDA's."""
    options = {"parent_model": shipped_model, "epochs": 1, "theta": 0}
    single_precision, half_precision = EpochRecorder(), EpochRecorder()
    train_model(small_dataset, single_precision, **options)
    monkeypatch.setattr(loop, "is_half_precision_enabled", lambda device: True)
    train_model(small_dataset, half_precision, **options)
    assert half_precision.losses != single_precision.losses
    assert half_precision.losses == pytest.approx(single_precision.losses, rel=0.2, abs=0.05)


@pytest.mark.usefixtures("reduced_layer_fit")
def test_train_model_resumes_only_with_same_options(small_dataset, tmp_path):
    options = {"epochs": 4, "checkpoint_path": tmp_path / "checkpoint"}
    with pytest.raises(KeyboardInterrupt):
        train_model(small_dataset, EpochRecorder(interrupt_after=3), **options)
    resumed, restarted = EpochRecorder(), EpochRecorder()
    train_model(small_dataset, resumed, **options)
    train_model(small_dataset, restarted, seed=1, **options)
    assert (resumed.epoch_numbers, restarted.epoch_numbers) == ([4], [1, 2, 3, 4])


def test_train_model_resumes_checkpoint_of_format_1(small_dataset, tmp_path, monkeypatch):
    options = {"epochs": 3, "portable": True, "checkpoint_path": tmp_path / "checkpoint"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(trainer, "_select_format", lambda options: 1)
        train_model(small_dataset, EpochRecorder(interrupt_after=2), **options)
    resumed = EpochRecorder()
    model = train_model(small_dataset, resumed, **options)
    assert (resumed.epoch_numbers, model.config.format) == ([3], 1)


@pytest.mark.usefixtures("reduced_layer_fit")
def test_training_steps_never_wait_for_device(small_dataset, shipped_model, monkeypatch):
    """On CUDA, the host waits for a scalar's value, and for the size of a masked selection."""
    operations, run_epoch = [], loop._EpochRunner.run_epoch
    blocking_names = {"_local_scalar_dense", "bincount", "masked_select", "nonzero", "_unique2"}

    class OperationRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = function.overloadpacket.__name__
            indices = args[1] if name in ("index", "index_put", "index_put_") else ()
            has_mask = any(index is not None and index.dtype == torch.bool for index in indices)
            operations.append("masked_select" if has_mask else name)
            return function(*args, **(kwargs or {}))

    def run_recorded_epoch(*arguments):
        with OperationRecorder():
            return run_epoch(*arguments)

    monkeypatch.setattr(loop._EpochRunner, "run_epoch", run_recorded_epoch)
    train_model(small_dataset, parent_model=shipped_model, epochs=1)
    assert "_fused_adamw_" in operations
    assert blocking_names.isdisjoint(operations)


@pytest.mark.usefixtures("reduced_layer_fit")
def test_train_model_resumes_checkpoint_without_inherited_types(
    small_dataset, shipped_model, tmp_path, monkeypatch
):
    cpu_cases = [case for case in small_dataset if case.label.fault == "cpu"]
    options = {"parent_model": shipped_model, "epochs": 3, "checkpoint_path": tmp_path / "state"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        # Write a checkpoint as cclh 0.2.0 did: its classifier has only the labeled types.
        patch.setattr(
            inheritance, "extend_config", lambda config, *_: trainer._remove_newer_features(config)
        )
        patch.setattr(inheritance, "copy_weights", lambda *_: None)
        patch.setattr(inheritance, "initialize_new_types", lambda *_: None)
        train_model(cpu_cases, EpochRecorder(interrupt_after=2), **options)
    resumed = EpochRecorder()
    model = train_model(cpu_cases, resumed, **options)
    assert resumed.epoch_numbers == [3]
    assert len(model.config.failure_types) == 18
