"""Checkpoints: the state from which an interrupted training resumes with identical results.

Tensors are named `weights/NAME`, `best/NAME` and, for the optimizer, `PARAMETER_INDEX/NAME`.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pydantic
import torch
from torch import Tensor, nn

from cclh.model import tensor_file
from cclh.training import distributed


class CheckpointHeader(pydantic.BaseModel, extra="forbid"):
    """The training loop's counters. Field names are part of the file format."""

    format: Literal[1] = 1
    run: str  # see `compute_run_digest`
    epoch: int = 0  # the number of completed epochs
    best_score: float | None = None
    waited: int = 0  # epochs since `best_score` improved
    finished: bool = False


@dataclass
class TrainingState:
    """Everything that a checkpoint stores."""

    task: nn.Module
    optimizer: torch.optim.Optimizer
    header: CheckpointHeader
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def save_checkpoint(state: TrainingState, path: Path) -> None:
    """Write `state` to `path`. Does nothing in processes other than rank 0."""
    if not distributed.is_rank_zero():
        return
    groups = {"weights": state.task.state_dict(), "best": state.best_weights}
    optimizer_state = state.optimizer.state_dict()["state"]
    groups |= {str(index): moments for index, moments in optimizer_state.items()}
    tensors = {
        f"{prefix}/{name}": tensor
        for prefix, group in groups.items()
        for name, tensor in group.items()
    }
    tensor_file.write_tensor_file(path, state.header, tensors)


def list_tensor_names(path: Path | None) -> list[str]:
    """Return the names of the tensors in rank 0's checkpoint `path`, or none if it is missing."""
    names: Iterable[str] = ()
    if path and path.exists() and distributed.is_rank_zero():
        names = tensor_file.read_tensor_file(path, CheckpointHeader).tensors
    return distributed.broadcast_bytes(" ".join(names).encode()).decode().split()


def restore_checkpoint(state: TrainingState, path: Path, legacy_digest: str | None = None) -> None:
    """Load `path` into `state`, unless the file is missing or belongs to another run.

    `legacy_digest` is this run's digest as cclh 0.2 computed it, without the inherited failure
    types. The tensors of such a checkpoint are padded to the current shapes.
    """
    # Other processes may run on other machines, so they receive the file from rank 0.
    content = distributed.broadcast_bytes(path.read_bytes() if path.exists() else b"")
    if not content:
        return
    with tempfile.NamedTemporaryFile() as local_copy:
        Path(local_copy.name).write_bytes(content)
        source_path = path if distributed.is_rank_zero() else Path(local_copy.name)
        checkpoint = tensor_file.read_tensor_file(source_path, CheckpointHeader)
        if checkpoint.description.run not in (state.header.run, legacy_digest):
            return
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in checkpoint.tensors.items():
            prefix, _, name = key.partition("/")
            groups[prefix][name] = tensor.clone()
    header = checkpoint.description
    if header.run != state.header.run:
        _pad_tensors(groups, state.task)
        # Its loss had no rehearsal term, so its best score is not comparable.
        header = header.model_copy(update={"run": state.header.run, "best_score": None})
    state.header, state.best_weights = header, groups.pop("best", {})
    state.task.load_state_dict(groups.pop("weights"))
    optimizer_state = {int(index): moments for index, moments in groups.items()}
    state.optimizer.load_state_dict(state.optimizer.state_dict() | {"state": optimizer_state})


def copy_prefix(source: Tensor, target: Tensor) -> Tensor:
    """Copy `source` into the leading indices of each dimension of `target`; return `target`."""
    target[tuple(map(slice, source.shape))] = source.to(target.device)
    return target


def _pad_tensors(groups: dict[str, dict[str, Tensor]], task: nn.Module) -> None:
    """Pad weights with the initial weights of `task`, and the optimizer's moments with zeros."""
    initial_weights, parameters = task.state_dict(), list(task.parameters())
    for prefix, tensors in groups.items():
        for name, tensor in tensors.items():
            if not prefix.isdecimal():
                tensors[name] = copy_prefix(tensor, initial_weights[name].clone())
            elif tensor.dim():
                tensors[name] = copy_prefix(tensor, torch.zeros_like(parameters[int(prefix)]))
