"""The file format of models, detectors and checkpoints: safetensors with a JSON header.

The header holds a pydantic model and a checksum. Nothing is unpickled. torch is imported only when
a file is read or written.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pydantic
import safetensors

from cclh import errors
from cclh.api.reasons import ConditionReason
from cclh.utils.files import write_file_atomically

if TYPE_CHECKING:
    from torch import Tensor, nn

_MAX_FILE_MIB = 512  # a guess: bounds the memory that reading a file takes
# The header is one metadata entry, because safetensors writes several in no fixed order.
_METADATA_KEY = "cclh"
_NAME_CHECKSUM_LENGTH = 8


class _Header[D: pydantic.BaseModel](pydantic.BaseModel, extra="forbid"):
    description: D
    sha256: str  # safetensors has no checksum


@dataclass(frozen=True)
class TensorFile[D: pydantic.BaseModel]:
    """The validated contents of a file."""

    path: Path
    name: str  # STEM@CHECKSUM_PREFIX
    description: D
    tensors: dict[str, Tensor]

    def load_weights(self, module: nn.Module) -> None:
        """Load `tensors` into `module`. Raises `InputError` if names or shapes differ."""
        try:
            module.load_state_dict(self.tensors)
        except RuntimeError as error:
            problem = "its tensor names or shapes do not match the architecture in its header"
            raise _create_file_error(self.path, problem) from error


def read_tensor_file[D: pydantic.BaseModel](path: Path, description_type: type[D]) -> TensorFile[D]:
    """Read the file `path`, or the only .safetensors file in the directory `path`.

    Raises `InputError` unless the header is a `description_type` and the checksum matches.
    """
    path = _resolve_path(path)
    try:
        with safetensors.safe_open(path, "pt") as reader:
            header_json = (reader.metadata() or {}).get(_METADATA_KEY)
            tensors = {name: reader.get_tensor(name) for name in reader.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise _create_file_error(path, f"not readable as safetensors ({error})") from error
    if header_json is None:
        raise _create_file_error(path, f"its safetensors metadata has no {_METADATA_KEY!r} header")
    try:
        header = _Header[description_type].model_validate_json(header_json)  # type: ignore[valid-type]
    except pydantic.ValidationError as error:
        raise _create_file_error(path, _format_header_error(error)) from error
    if _compute_checksum(header.description, tensors) != header.sha256:
        raise _create_file_error(path, "it is damaged: the contents do not match their checksum")
    name = f"{path.stem}@{header.sha256[:_NAME_CHECKSUM_LENGTH]}"
    return TensorFile(path, name, header.description, tensors)


def write_tensor_file(
    path: Path, description: pydantic.BaseModel, tensors: Mapping[str, Tensor]
) -> None:
    """Create or replace the file `path` atomically, so that no reader sees a partial file."""
    from safetensors.torch import save

    cpu_tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    header = {
        "description": description.model_dump(mode="json"),
        "sha256": _compute_checksum(description, cpu_tensors),
    }
    header_json = json.dumps(header, separators=(",", ":"))
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(save(cpu_tensors, {_METADATA_KEY: header_json}))


def _resolve_path(path: Path) -> Path:
    if path.is_dir():
        candidates = sorted(path.glob("*.safetensors"))
        if len(candidates) != 1:
            problem = f"the directory has {len(candidates)} .safetensors files; expected 1"
            raise _create_file_error(path, problem)
        path = candidates[0]
    if not path.is_file():
        raise _create_file_error(path, "no such file")
    if path.stat().st_size > _MAX_FILE_MIB * 2**20:
        raise _create_file_error(path, f"it is larger than {_MAX_FILE_MIB} MiB")
    return path


def _format_header_error(error: pydantic.ValidationError) -> str:
    problems = error.errors()
    if {"missing", "extra_forbidden"} <= {problem["type"] for problem in problems}:
        return "it is another kind of file: diagnosis models, detectors and checkpoints differ"
    if any(problem["loc"] == ("description", "format") for problem in problems):
        return "its format needs a newer cclh"
    return errors.format_validation_error(error)


def _compute_checksum(description: pydantic.BaseModel, tensors: Mapping[str, Tensor]) -> str:
    import torch

    # Excluding defaults lets a later release add fields without changing existing checksums.
    fields = description.model_dump(mode="json", exclude_defaults=True)
    digest = hashlib.sha256(json.dumps(fields, sort_keys=True).encode())
    for name in sorted(tensors):
        if tensors[name].numel():  # torch cannot view an empty tensor as bytes
            digest.update(tensors[name].flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _create_file_error(path: Path, problem: str) -> errors.InputError:
    return errors.InputError(
        f"cannot use the model {path}: {problem}", reason=ConditionReason.INVALID_MODEL
    )
