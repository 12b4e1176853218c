"""Tests of loading and saving model files."""

import pytest
import safetensors.torch
import torch

from cclh.errors import InputError
from cclh.model.serialization import SHIPPED_MODEL_PATH, load_model, save_model

SHIPPED_BYTES = SHIPPED_MODEL_PATH.read_bytes()
# By name, the content of an invalid file (None if it is missing) and the expected message.
INVALID_FILES = {
    "empty": (b"", "not readable as safetensors"),
    "truncated": (SHIPPED_BYTES[:-100], "not readable as safetensors"),
    "pickle": (b"\x80\x04a pickle stream", "not readable as safetensors"),
    "changed-tensor": (SHIPPED_BYTES[:-4] + b"\0\0\0\1", "damaged"),
    "changed-header": (SHIPPED_BYTES.replace(b'hidden\\":64', b'hidden\\":32'), "damaged"),
    "newer-format": (SHIPPED_BYTES.replace(b'format\\":2', b'format\\":3'), "needs a newer cclh"),
    "no-header": (safetensors.torch.save({"x": torch.zeros(1)}), "has no 'cclh' header"),
    "missing": (None, "no such file"),
}


def test_shipped_model_is_under_5_mb_and_has_every_failure_type():
    assert len(SHIPPED_BYTES) < 5_000_000
    assert set(load_model().config.failure_types) == {
        *("cpu", "memory", "disk", "network-delay", "network-loss", "network-corrupt"),
        *("pod-kill", "pod-failure", "container-kill", "code-error", "bad-release"),
        *("overload", "node-failure", "bad-config", "unschedulable", "startup-failure"),
        *("dependency-failure", "job-failure"),
    }


def test_save_model_round_trips_and_load_model_accepts_directory(tmp_path):
    model = load_model()
    save_model(model, tmp_path / "shipped.safetensors")
    assert (tmp_path / "shipped.safetensors").read_bytes() == SHIPPED_BYTES
    assert load_model(tmp_path).name == model.name


@pytest.mark.parametrize("name", INVALID_FILES)
def test_load_model_rejects_invalid_file(tmp_path, name):
    content, expected_message = INVALID_FILES[name]
    if content is not None:
        (tmp_path / "model").write_bytes(content)
    with pytest.raises(InputError, match=expected_message):
        load_model(tmp_path / "model")
