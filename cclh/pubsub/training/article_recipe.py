"""The training recipe of the CS224W article, implemented on the shared training loop."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor, nn

from cclh.evaluation import metrics
from cclh.pubsub.model.network import Network
from cclh.pubsub.training import default_recipe, scoring
from cclh.training import loop

EPOCHS = 20


def fit_snapshots(
    network: Network,
    examples: Sequence[default_recipe.Example],
    epochs: int,
    seed: int,
    report: Callable[[loop.EpochResult], None],
) -> None:
    """Train in place on one snapshot at a time, in order if the network has a GRU."""
    snapshots = [(example, step) for example in examples for step in range(len(example.inputs))]
    schedule = loop.Schedule(
        epochs,
        batch_size=1,
        learning_rate=0.001,
        weight_decay=0.0005,
        max_stalled_epochs=epochs,
        seed=seed,
        shuffle=network.architecture.gru == "none",
        anneal=False,
        decoupled_decay=False,
        max_gradient_norm=float("inf"),
    )
    loop.run_training_loop(_SnapshotTask(network, examples), snapshots, schedule, report)


def compute_class_weights(examples: Sequence[default_recipe.Example]) -> tuple[float, float]:
    """Return the class weights: 1, and (snapshots / snapshots with a faulty node) squared."""
    with_fault = np.concatenate([example.fault_mask.any(axis=1) for example in examples])
    return 1.0, float(with_fault.mean()) ** -2


class _SnapshotTask(loop.Task[tuple[default_recipe.Example, int]]):
    """Class weights, updates only on errors, and early stopping on the training macro recall."""

    def __init__(self, network: Network, examples: Sequence[default_recipe.Example]) -> None:
        super().__init__()
        self.network = network
        self._weights = compute_class_weights(examples)
        self._examples = examples
        self._state: Tensor | None = None

    def forward(self, examples: Sequence[tuple[default_recipe.Example, int]]) -> loop.StepResult:
        [(run, step)] = examples
        x, edges, fault_mask = default_recipe.move_to_device(
            self, run.inputs[step, None], run.edges, run.fault_mask[step]
        )
        logits, state = self.network(x, edges, self._state if step else None)
        self._state = None if state is None else state.detach()
        loss = nn.functional.cross_entropy(
            logits[0], fault_mask.long(), x.new_tensor(self._weights)
        )
        predicted = logits[0].argmax(1).bool()
        has_error = bool((predicted != fault_mask).any())
        return loop.StepResult(
            loss, int(predicted[fault_mask].sum()), int(fault_mask.sum()), should_update=has_error
        )

    def compute_score(self, epoch: loop.EpochResult) -> float:
        total = metrics.ConfusionMatrix()
        for run in self._examples:
            probability, _ = self.network.predict(
                *default_recipe.move_to_device(self, run.inputs, run.edges)
            )
            total += scoring.compute_confusion_matrix(
                run.fault_mask, probability.cpu().numpy() > 0.5
            )
        return -total.macro_recall

    def should_stop(
        self, epoch: loop.EpochResult, score: float, previous_best: float | None
    ) -> bool:
        """Return whether `score` / `previous_best` is below 0.93 plus 0.01 per epoch.

        The CS224W article's code uses 0.93; its text gives 0.94.
        """
        return bool(previous_best and score / previous_best < 0.93 + 0.01 * epoch.number)
