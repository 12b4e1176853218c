"""Tests of the training loop and its checkpoints, on a linear regression."""

import pytest
import torch
from torch import nn

from cclh.errors import InputError
from cclh.training import loop
from tests.support.training import EpochRecorder

SCHEDULE = loop.Schedule(epochs=6, batch_size=4, learning_rate=0.05, weight_decay=0.1)
POINTS = [(x / 10, 3 * x / 10 - 1) for x in range(9)]


class RegressionTask(loop.Task):
    """Fits a line. Dropout makes the result depend on the random state."""

    def __init__(self, should_update=True):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Dropout(0.2), nn.Linear(1, 1))
        self._should_update = should_update

    def forward(self, examples):
        inputs, targets = torch.tensor(examples).T
        loss = ((self.layers(inputs[:, None])[:, 0] - targets) ** 2).sum()
        return loop.StepResult(loss, should_update=self._should_update)


def get_weights(task):
    return [tensor.tolist() for tensor in task.state_dict().values()]


def train_task(task, checkpoint=None, interrupt_after=None):
    """Train `task` in place, and return the numbers of the epochs that ran."""
    recorder = EpochRecorder(interrupt_after)
    loop.run_training_loop(task, POINTS, SCHEDULE, recorder.report_epoch, checkpoint)
    return recorder.epoch_numbers


@pytest.mark.parametrize(
    ("run_digest", "expected_epochs"), [("same", [4, 5, 6]), ("other", [1, 2, 3, 4, 5, 6])]
)
def test_resumed_training_matches_uninterrupted_training(tmp_path, run_digest, expected_epochs):
    uninterrupted, resumed, path = RegressionTask(), RegressionTask(), tmp_path / "checkpoint"
    train_task(uninterrupted)
    with pytest.raises(KeyboardInterrupt):
        train_task(RegressionTask(), loop.CheckpointSpec(path, "same"), interrupt_after=3)
    assert train_task(resumed, loop.CheckpointSpec(path, run_digest)) == expected_epochs
    assert get_weights(resumed) == get_weights(uninterrupted) != get_weights(RegressionTask())


def test_loop_does_not_overwrite_unrelated_file(tmp_path):
    path = tmp_path / "checkpoint"
    path.write_text("notes")
    with pytest.raises(InputError, match="not readable"):
        train_task(RegressionTask(), loop.CheckpointSpec(path, "digest"))
    assert path.read_text() == "notes"


def test_loop_skips_optimizer_step_if_should_update_is_false():
    task = RegressionTask(should_update=False)
    train_task(task)
    assert get_weights(task) == get_weights(RegressionTask())
