"""Helpers that train models in process and record their progress."""

from cclh.training import trainer


class EpochRecorder:
    """A progress reporter that records epochs, and simulates Ctrl-C after `interrupt_after`."""

    def __init__(self, interrupt_after=None):
        self.epochs = []
        self._interrupt_after = interrupt_after

    @property
    def epoch_numbers(self):
        return [epoch.number for epoch in self.epochs]

    @property
    def losses(self):
        return [epoch.loss for epoch in self.epochs]

    def track_progress(self, items, title):
        return items

    def report_epoch(self, epoch, epoch_count=None):
        self.epochs.append(epoch)
        if epoch.number == self._interrupt_after:
            raise KeyboardInterrupt


def train_model(cases, progress=None, **options):
    """Train on `cases`. `options` are fields of `TrainingOptions`."""
    options = trainer.TrainingOptions(**options)
    return trainer.train_model(cases, options, progress or EpochRecorder())
