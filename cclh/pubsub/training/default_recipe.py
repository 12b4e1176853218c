"""The default training recipe: random windows of runs, with backpropagation through time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cclh.pubsub.features.runs import BoolArray, IntArray
from cclh.pubsub.model.network import Network
from cclh.training import loop

# The constants in this module are guesses. The GRU reads the warm-up steps without gradients, so
# that its state at the start of a window matches that during inference.
_WINDOW_STEPS, _WARMUP_STEPS = 48, 64
# Fraction of windows that start shortly before a fault, which determines detection delay.
_ONSET_FRACTION = 0.6
_BATCH_SIZE = 8
_LEARNING_RATE, _WEIGHT_DECAY = 0.006, 0.01
_MIN_WINDOWS_PER_EPOCH = 160


@dataclass(frozen=True)
class Example:
    """The inputs, edges and labels of one run."""

    inputs: NDArray[np.float32]  # [steps, nodes, features]
    edges: IntArray  # [2, edges]
    fault_mask: BoolArray  # [steps, nodes]


def fit_windows(
    network: Network,
    examples: Sequence[Example],
    epochs: int,
    seed: int = 0,
    report: Callable[[loop.EpochResult], None] = lambda _: None,
    learning_rate: float = _LEARNING_RATE,
) -> None:
    """Train in place on random windows of the runs, with gradients through a whole window."""
    repeated = list(examples) * -(-_MIN_WINDOWS_PER_EPOCH // len(examples))
    schedule = loop.Schedule(
        epochs, _BATCH_SIZE, learning_rate, _WEIGHT_DECAY, max_stalled_epochs=epochs, seed=seed
    )
    loop.run_training_loop(_WindowTask(network), repeated, schedule, report)


class _WindowTask(loop.Task[Example]):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, examples: Sequence[Example]) -> loop.StepResult:
        starts = [_sample_window_start(example) for example in examples]
        node_counts = [example.fault_mask.shape[1] for example in examples]
        windows = [
            _extract_window(example, start) for example, start in zip(examples, starts, strict=True)
        ]
        # Batch the runs as one disconnected graph.
        edges = [
            example.edges + node_offset
            for example, node_offset in zip(examples, np.cumsum([0, *node_counts]), strict=False)
        ]
        x, labels, batched_edges, has_history = move_to_device(
            self,
            *(np.concatenate(part, axis=1) for part in (*zip(*windows, strict=True), edges)),
            np.repeat(starts, node_counts)[:, None] > 0,
        )
        state = None
        if self.network.architecture.gru != "none":
            with torch.no_grad():
                state = self.network.compute_state(x[:_WARMUP_STEPS], batched_edges) * has_history
        logits, _ = self.network(x[_WARMUP_STEPS:], batched_edges, state)
        loss = nn.functional.cross_entropy(
            logits.flatten(0, 1).float(), labels.flatten(), ignore_index=-1, reduction="sum"
        )
        positive_predictions = logits.argmax(2)[labels == 1]
        return loop.StepResult(
            loss / _WINDOW_STEPS, int(positive_predictions.sum()), len(positive_predictions)
        )

    def compute_score(self, epoch: loop.EpochResult) -> float:
        """Prefer the last epoch: the learning rate anneals, and the loss on windows is noisy."""
        return -epoch.number


def _sample_window_start(example: Example) -> int:
    """Return the first step of a random window. Uses torch's generator, which the loop seeds."""
    onset_draw, offset_draw = torch.rand(2).tolist()
    onsets = np.flatnonzero(np.diff(example.fault_mask.sum(axis=1), prepend=0)).tolist()
    if len(onsets) and onset_draw < _ONSET_FRACTION:
        start = (
            onsets[int(onset_draw / _ONSET_FRACTION * len(onsets))]
            - 4
            - int(offset_draw * _WINDOW_STEPS / 3)
        )
    else:
        start = int(offset_draw * len(example.inputs)) - _WINDOW_STEPS // 2
    return max(min(start, len(example.inputs) - _WINDOW_STEPS), 0)


def _extract_window(example: Example, start: int) -> tuple[NDArray[np.float32], IntArray]:
    """Return the inputs including the warm-up, and labels from `start`, -1 after the run's end."""
    steps = np.arange(start - _WARMUP_STEPS, start + _WINDOW_STEPS)
    clipped_steps = steps.clip(0, len(example.inputs) - 1)
    labels = np.where(
        (steps == clipped_steps)[:, None], example.fault_mask[clipped_steps], np.int64(-1)
    )
    return example.inputs[clipped_steps], labels[_WARMUP_STEPS:]


def move_to_device(task: nn.Module, *arrays: NDArray[np.generic]) -> list[Tensor]:
    """Convert `arrays` to tensors on the device of `task`."""
    device = next(task.parameters()).device
    return [torch.from_numpy(array).to(device) for array in arrays]
