"""The training loop of all networks: early stopping, checkpoints, mixed precision and DDP."""

import contextlib
import copy
import itertools
import math
import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from cclh.training import checkpoints, distributed

# Guesses. The learning rate's factor is the lower of a linear warm-up, which reaches 1 after 3% of
# the training, and a half cosine from 1 to 0.02.
_WARMUP_START, _WARMUP_SLOPE = 0.1, 30
_COSINE_MEAN, _COSINE_AMPLITUDE = 0.51, 0.49
_PREFETCHED_BATCHES = 2  # a guess


@dataclass(frozen=True)
class Schedule:
    """Hyperparameters. The defaults of `max_stalled_epochs` and `max_gradient_norm` are guesses."""

    epochs: int
    batch_size: int  # examples per step, summed over all processes
    learning_rate: float
    weight_decay: float = 0.0
    decoupled_decay: bool = True  # AdamW; otherwise Adam with an L2 penalty
    max_stalled_epochs: int = 10  # epochs without a better score before training stops
    seed: int = 0
    shuffle: bool = True
    anneal: bool = True  # warm-up and cosine decay; otherwise a constant learning rate
    max_gradient_norm: float = 2.0  # gradients are clipped to this L2 norm


@dataclass(frozen=True)
class StepResult:
    """The result of a task's forward pass on one batch."""

    loss: Tensor  # summed over the batch
    hit_count: Tensor | int = 0  # correct predictions
    trial_count: Tensor | int = 0  # scored predictions
    should_update: bool = True  # False skips the optimizer step, if there is only one process


@dataclass(frozen=True)
class EpochResult:
    """The statistics of one epoch, on the training examples."""

    number: int  # starts at 1
    loss: float  # the mean per example
    hit_rate: float
    stage: str = ""


@dataclass(frozen=True)
class CheckpointSpec:
    """Where the loop saves its checkpoint, and which stored checkpoints it may resume."""

    path: Path
    run_digest: str  # identifies the data, the settings and the initial weights
    legacy_digest: str | None = None  # see `restore_checkpoint`


class Task[E, B = Sequence[E]](nn.Module):
    """A network with its loss on examples of type E. All state must be in its state dict."""

    def collate_examples(self, examples: Sequence[E], rng: np.random.Generator) -> B:
        """Return the argument of `forward`.

        It runs in another thread, ahead of the steps, so it must use neither the weights nor
        torch's random generator.
        """
        return cast("B", examples)

    def forward(self, batch: B) -> StepResult:
        raise NotImplementedError

    def compute_score(self, epoch: EpochResult) -> float:
        """Return the score that early stopping minimizes."""
        return epoch.loss

    def should_stop(self, epoch: EpochResult, score: float, previous_best: float | None) -> bool:
        """Return whether to stop now, regardless of `Schedule.max_stalled_epochs`."""
        return False

    def get_stage_name(self) -> str:
        return ""

    def advance_stage(self, epoch: EpochResult, is_stalled: bool) -> bool:
        """Start the next stage if it is due, and return whether one started.

        Scores of different stages are not comparable, so a new stage resets early stopping.
        """
        return False


def run_training_loop[E, B](
    task: Task[E, B],
    examples: Sequence[E],
    schedule: Schedule,
    on_epoch: Callable[[EpochResult], None],
    checkpoint: CheckpointSpec | None = None,
) -> None:
    """Train `task` in place on its device, and restore the best weights of its last stage.

    After each epoch, rank 0 saves `checkpoint` and then calls `on_epoch`.
    """
    optimizer = torch.optim.Adam(
        task.parameters(),
        schedule.learning_rate,
        weight_decay=schedule.weight_decay,
        decoupled_weight_decay=schedule.decoupled_decay,
        fused=True,
    )
    run_digest = checkpoint.run_digest if checkpoint else ""
    state = checkpoints.TrainingState(task, optimizer, checkpoints.CheckpointHeader(run=run_digest))
    if checkpoint:
        checkpoints.restore_checkpoint(state, checkpoint.path, checkpoint.legacy_digest)
    header, epoch_runner = state.header, _EpochRunner(task, optimizer, schedule)
    while not header.finished:
        header.epoch += 1
        epoch = epoch_runner.run_epoch(examples, header.epoch)
        task.eval()
        with torch.no_grad():
            # All processes must stop together, so they use the mean of their scores.
            local_score = torch.tensor(task.compute_score(epoch), dtype=torch.float64)
            score = float(distributed.all_reduce_sum(local_score)) / distributed.get_world_size()
        header.waited += 1
        is_stop_requested = task.should_stop(epoch, score, header.best_score)
        # Half precision may overflow. NaN as the best score would never be improved on.
        score = sys.float_info.max if math.isnan(score) else score
        if header.best_score is None or score < header.best_score:
            header.best_score, header.waited = score, 0
            state.best_weights = copy.deepcopy(task.state_dict())
        is_stalled = header.waited >= schedule.max_stalled_epochs
        if task.advance_stage(epoch, is_stalled):
            header.best_score, header.waited, is_stalled = None, 0, False
        header.finished = is_stalled or is_stop_requested or header.epoch >= schedule.epochs
        if checkpoint:
            checkpoints.save_checkpoint(state, checkpoint.path)
        if distributed.is_rank_zero():
            on_epoch(epoch)
    task.load_state_dict(state.best_weights)
    task.eval()


def is_half_precision_enabled(device: torch.device) -> bool:
    return device.type == "cuda"


class _EpochRunner[E, B]:
    """Runs the optimizer steps of one epoch at a time."""

    def __init__(
        self, task: Task[E, B], optimizer: torch.optim.Optimizer, schedule: Schedule
    ) -> None:
        self._task, self._optimizer, self._schedule = task, optimizer, schedule
        self._parallel_task = distributed.wrap_data_parallel(task)
        self._device = next(task.parameters()).device
        self._is_half_precision = is_half_precision_enabled(self._device)
        self._scaler = torch.amp.GradScaler(self._device.type, enabled=self._is_half_precision)

    def run_epoch(self, examples: Sequence[E], epoch_number: int) -> EpochResult:
        """Train on every example once.

        The random state depends only on the seed and `epoch_number`, so a resumed run repeats an
        uninterrupted one.
        """
        schedule = self._schedule
        rank, world_size = distributed.get_rank(), distributed.get_world_size()
        rng = np.random.default_rng([schedule.seed, epoch_number])
        order = rng.permutation(len(examples)) if schedule.shuffle else range(len(examples))
        torch.manual_seed(int(rng.integers(2**62)) + rank)
        batches = list(itertools.batched(map(int, order), schedule.batch_size, strict=False))
        shards = [batch[rank::world_size] for batch in batches]
        # Every process must take part in each step. One with an empty shard runs a dummy example
        # with weight 0.
        collated = self._prefetch_batches(
            examples, [shard or (0,) for shard in shards], rng.spawn(world_size)[rank]
        )
        self._task.train()
        # The totals stay on the device, so that the host does not wait for it within an epoch.
        totals = torch.zeros(3, dtype=torch.float64, device=self._device)
        with contextlib.closing(collated):
            for batch_index, (shard, batch) in enumerate(zip(shards, collated, strict=True)):
                with torch.autocast(self._device.type, torch.float16, self._is_half_precision):
                    step: StepResult = self._parallel_task(batch)
                if step.should_update or world_size > 1:
                    progress = (epoch_number - 1 + batch_index / len(batches)) / schedule.epochs
                    loss_weight = bool(shard) * world_size / schedule.batch_size
                    self._update_weights(step.loss * loss_weight, progress)
                if shard:
                    values = step.loss.detach(), step.hit_count, step.trial_count
                    for total, value in zip(totals, values, strict=True):
                        total.add_(value)
        loss, hit_count, trial_count = distributed.all_reduce_sum(totals).tolist()
        hit_rate = hit_count / max(trial_count, 1)
        return EpochResult(
            epoch_number, loss / len(examples), hit_rate, self._task.get_stage_name()
        )

    def _prefetch_batches(
        self, examples: Sequence[E], batches: Sequence[Sequence[int]], rng: np.random.Generator
    ) -> Generator[B]:
        """Yield the `examples` at each of `batches`, which one thread loads and collates ahead."""

        def collate_batch(indices: Sequence[int]) -> B:
            # The current CUDA device is per thread, and pinning memory creates a context on it.
            is_cuda = self._device.type == "cuda"
            with torch.cuda.device(self._device) if is_cuda else contextlib.nullcontext():
                return self._task.collate_examples([examples[index] for index in indices], rng)

        with ThreadPoolExecutor(1, thread_name_prefix="collate") as executor:
            yield from executor.map(collate_batch, batches, buffersize=_PREFETCHED_BATCHES)

    def _update_weights(self, loss: Tensor, progress: float) -> None:
        """Take one optimizer step. `progress` is the completed fraction of the training."""
        schedule, optimizer = self._schedule, self._optimizer
        warmup = _WARMUP_START + progress * _WARMUP_SLOPE
        decay = _COSINE_MEAN + _COSINE_AMPLITUDE * math.cos(math.pi * progress)
        factor = min(warmup, decay) if schedule.anneal else 1
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * factor
        optimizer.zero_grad()
        torch.autograd.backward(self._scaler.scale(loss))
        self._scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], schedule.max_gradient_norm)
        self._scaler.step(optimizer)
        self._scaler.update()
